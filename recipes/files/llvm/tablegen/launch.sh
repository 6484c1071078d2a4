#!/usr/bin/env bash
# Puts TableGen behind ccache, since it is most of a build whose objects are all cached.
#
#   launch.sh COMMAND…
#
# Any other command runs as it is. For TableGen, ccache is told that this script is a compiler, which makes an archive of
# the generated files from the .td file. The program and its arguments enter the hash, and its depfile names the rest.

set -eu

# ccache has found nothing, and starts us as the compiler.
if [[ ${GFXFORGE_TABLEGEN-} ]]; then
    [[ " $* " != *" -E "* ]] || exit
    eval "$GFXFORGE_TABLEGEN"
    cd "$GFXFORGE_SCRATCH/made"
    exec cmake -E tar cf ../made.tar -- *
fi

[[ $1 == *-tblgen ]] || exec "$@"
words=("$@") output="" depfile="" source=""
for index in "${!words[@]}"; do
    case ${words[index]} in
        -o) output=${words[index + 1]} output_index=$((index + 1)) ;;
        -d) depfile=${words[index + 1]} depfile_index=$((index + 1)) ;;
        *.td) source=${words[index]} ;;
    esac
done
[[ $output && $depfile && $source ]] || exec "$@"

# A folder of its own shows all that it writes: some generators put further files beside the one that is named.
scratch=$output.parts
rm -rf "$scratch"
mkdir -p "$scratch/made" "$scratch/new"
words[output_index]=$scratch/made/${output##*/} words[depfile_index]=$scratch/depfile
GFXFORGE_TABLEGEN=${words[*]@Q} GFXFORGE_SCRATCH=$scratch \
    CCACHE_COMPILERTYPE=other CCACHE_COMPILERCHECK="string:$*" CCACHE_EXTRAFILES=$1:$0 CCACHE_DEPEND=1 \
    ccache "$0" -x c -c "$source" -o "$scratch/made.tar" -MD -MF "$scratch/depfile"

(cd "$scratch/new" && cmake -E tar xf ../made.tar --touch)
# A file that keeps its time spares Ninja all that includes it.
for file in "$scratch"/new/*; do
    place=$(dirname "$output")/${file##*/}
    cmp --silent "$file" "$place" || mv "$file" "$place"
done
dependencies=$(<"$scratch/depfile")
printf '%s:%s\n' "$output" "${dependencies#*:}" >"$depfile"
rm -r "$scratch"
