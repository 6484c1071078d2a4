#!/bin/sh
# Runs this root's clang, adding the default GPU targets to a HIP command that names none.

hip=
chosen=
previous=
for argument; do
    case $argument in
        --offload-arch* | --cuda-gpu-arch* | --no-offload-arch* | --offload=* | @*) chosen=yes ;;
        -xhip | --hip-link) hip=yes ;;
        hip) [ "$previous" = -x ] && hip=yes ;;
        *.hip) [ "$previous" = -o ] || hip=yes ;;
    esac
    previous=$argument
done

if [ -n "$hip" ] && [ -z "$chosen" ]; then
    IFS=,
    targets=$${HCC_AMDGPU_TARGET:-${arch}}
    for target in $targets; do
        set -- "--offload-arch=$target" "$@"
    done
fi
exec "$${0%/*}/../../../lib/llvm/bin/$${0##*/}" "$@"
