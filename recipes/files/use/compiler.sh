#!/bin/sh
# Runs this root's compiler of the same name, with the default GPU targets if a HIP command names none.

name=$${0##*/}
root=$${0%/*}/../../..
targets=$${HCC_AMDGPU_TARGET:-${arch}}

hip= chosen= previous=
for argument; do
    case $argument in
        --offload-arch* | --cuda-gpu-arch* | --amdgpu-target* | --no-offload-arch* | --offload=*) chosen="$chosen $argument" ;;
        @*) [ -f "$${argument#@}" ] && grep -q -e --offload-arch -- "$${argument#@}" && chosen="$chosen @" ;;
        -xhip | --hip-link) hip=yes ;;
        hip) [ "$previous" = -x ] && hip=yes ;;
        *.hip) [ "$previous" = -o ] || hip=yes ;;
    esac
    previous=$argument
done

# Generic targets need a code object version that older compilers do not default to. A later option overrides it.
case $hip$name:$${chosen:-$targets} in
    yes*-generic* | hipcc*-generic*) set -- -mcode-object-version=6 "$@" ;;
esac

if [ "$name" = hipcc ]; then
    HCC_AMDGPU_TARGET=$targets exec "$root/bin/hipcc" "$@"
fi
if [ -n "$hip" ] && [ -z "$chosen" ]; then
    set -- "--offload-arch=$targets" "$@"
fi
exec "$root/lib/llvm/bin/$name" "$@"
