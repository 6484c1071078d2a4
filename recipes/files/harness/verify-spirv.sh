# verify-spirv.sh ROOT OBJECT: translates SPIR-V back to LLVM IR with ROOT's translator, and runs the IR verifier on it.
set -euo pipefail
root=$1 object=$2

# Not from PATH, which may hold the tools of another LLVM.
tool() {
    for name; do
        for folder in lib/llvm/bin llvm/bin bin; do
            if [[ -x $root/$folder/$name ]]; then
                echo "$root/$folder/$name"
                return
            fi
        done
    done
    echo "error: the root has none of: $*" >&2
    return 1
}

translator=$(tool amd-llvm-spirv llvm-spirv)
opt=$(tool opt)
"$translator" -r --spirv-target-env=CL2.0 "$object" -o - | "$opt" -passes=verify -disable-output
