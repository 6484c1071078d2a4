# compile.sh ROOT PROBE: succeeds if PROBE compiles against the LLVM headers of ROOT.
# Without such headers g++ would take the machine's own, and answer for another LLVM.
for include in "$1/lib/llvm/include" "$1/llvm/include" "$1/include"; do
    if [ -f "$include/llvm/Config/llvm-config.h" ]; then
        exec g++ -std=c++17 -fsyntax-only -w -isystem "$include" "$2"
    fi
done
exit 1
