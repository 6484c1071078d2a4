# The compiler launcher that inject.cmake puts in front of ccache:
#
#   bash launch.sh revision=… pch=FILE exclude=NAME/NAME… linker=PROGRAM COMMAND…
#
# It compiles a precompiled header, a source or a unity group, and falls back on a plainer way if the faster one does not
# compile. The ways give different bytes, so only the text of the sources may decide: never a crash, a kill or a full disk.

set -u
shopt -s extglob

pch=${2#pch=} exclude=/${3#exclude=}/ linker=${4#linker=}
shift 4
partition=${BASH_SOURCE[0]%/*}/partition.awk

# A precompiled header that the project asked for itself is not ours to build.
if [[ -z $pch && " $* " == *" -x c++-header "* ]]; then
    exec "$@"
fi

# `command` is all but the files and CMake's own options for the header. `flags` is the part that must be the same for
# a header and its users: clang lets some differences pass, such as a macro that only one of them defines.
command=() flags="" emit=false object="" source="" depfile=""
while (($#)); do
    case $1 in
        -o) object=$2; shift ;;
        -c) source=$2; shift ;;
        -MF) depfile=$2; shift ;;
        -MT) shift ;;
        -MD | -Winvalid-pch | -fpch-instantiate-templates) ;;
        -I | -isystem) command+=("$1" "$2"); shift ;;
        -Wp,*) command+=("$1"); flags+=" $1" ;;
        -I* | -W*) command+=("$1") ;;
        *)
            if [[ $1 == -Xclang && $2 == -emit-pch ]]; then
                emit=true
                shift
            elif [[ $1 == -Xclang && $2 == -include* && ${4-} == "${pch%.pch}"* && -n $pch ]]; then
                shift 3
            elif [[ $1 == -x && $2 == c++-header ]]; then
                shift
            else
                command+=("$1")
                flags+=" $1"
            fi
            ;;
    esac
    shift
done
depfile=${depfile:-$object.d}
scratch=$object.parts
diagnostics=""
located=$':[0-9]+:[0-9]+: [^\n]*error: '

# attempt OBJECT DEPFILE ARGUMENT…: succeeds if it compiles, fails if the source is at fault, and otherwise exits.
attempt() {
    local status
    diagnostics=$("${command[@]}" "${@:3}" -MD -MT "$1" -MF "$2" -o "$1" 2>&1)
    status=$?
    if ((status == 0)); then
        report
        return 0
    fi
    local accident='PLEASE submit a bug report|internal compiler error|unable to execute command|signal terminated'
    accident+='|out of memory|Cannot allocate memory|No space left|Input/output error|Too many open files'
    if ((status != 1)) || [[ ! $diagnostics =~ $located || $diagnostics =~ $accident ]]; then
        report
        exit "$status"
    fi
    return 1
}

report() {
    [[ -z $diagnostics ]] || printf '%s\n' "$diagnostics" >&2
}

# Gives the cause without the word that makes a log's readers, people or programs, take it for a failure.
note() {
    local first=$'([^/\n]*:[0-9]+):[0-9]+: [^\n]*error: ([^\n]*)'
    [[ $diagnostics =~ $first ]]
    printf 'gfxforge: %s (%s: %s)\n' "$1" "${BASH_REMATCH[1]}" "${BASH_REMATCH[2]//$'\e['*([0-9;])m/}" >&2
}

# merge_depfiles FILE…: Ninja would take a file that is missing, or that this step wrote, for a reason to run it again.
merge_depfiles() {
    local file word words
    printf '%s:' "$object"
    for file; do
        # Without -r, read joins continued lines and keeps escaped spaces within their words.
        read -a words <"$file"
        for word in "${words[@]:1}"; do
            if [[ -e $word && $word != *"$scratch"/* ]]; then
                printf ' %s' "${word// /\\ }"
            fi
        done
    done
    echo
}

# An empty file stands for a header that does not compile.
precompile() {
    local input=(-Xclang -include -Xclang "${pch%.pch}" -x c++-header -c "$source")
    printf '%s\n' "$flags" >"$pch.flags" || exit
    attempt "$object" "$depfile" -fpch-instantiate-templates -Xclang -fno-pch-timestamp "${input[@]}" && return
    note "going without the precompiled header $object"
    "${command[@]}" -w -M -MG -MF "$depfile.all" "${input[@]}" 2>/dev/null
    (($? <= 1)) || exit
    : >>"$depfile.all" && merge_depfiles "$depfile.all" >"$depfile" && rm "$depfile.all" && : >"$object"
}

# compile_alone OBJECT DEPFILE KIND SOURCE
compile_alone() {
    if [[ $3 == shared && ${#with_pch[@]} != 0 ]]; then
        attempt "$1" "$2" "${with_pch[@]}" -c "$4" && return
        note "compiling ${4##*/} without the precompiled header"
    fi
    attempt "$1" "$2" -c "$4" && return
    report
    exit 1
}

# compile_part KIND INDEX…: compiles those members into one or more objects, and appends these to `objects`.
compile_part() {
    local kind=$1 stem=$scratch/$2 index macro
    shift
    if (($# == 1)); then
        compile_alone "$stem.o" "$stem.o.d" "$kind" "${members[$1]}"
        objects+=("$stem.o")
        return
    fi

    for index; do
        printf '#include "%s"\n' "${members[index]}"
        for macro in ${macros[index]}; do
            printf '#undef %s\n' "$macro"
        done
    done >"$stem.cpp" || exit
    if attempt "$stem.o" "$stem.o.d" "${with_pch[@]}" -c "$stem.cpp"; then
        objects+=("$stem.o")
        return
    fi

    note "splitting the unity group ${source##*/}"
    local blamed=() rest=() lead=${diagnostics%%error: *}
    for index; do
        if [[ $diagnostics =~ "${members[index]}"$located || $lead == *"included from ${members[index]}:"* ]]; then
            blamed+=("$index")
        else
            rest+=("$index")
        fi
    done
    if ((${#blamed[@]} == 0)); then
        blamed=("$@") rest=()
    fi
    ((${#rest[@]} == 0)) || compile_part shared "${rest[@]}"
    for index in "${blamed[@]}"; do
        compile_part shared "$index"
    done
}

if $emit; then
    precompile
    exit
fi

with_pch=()
if [[ -s $pch && $(<"$pch.flags") == "$flags" ]]; then
    with_pch=(-Xclang -include-pch -Xclang "$pch")
fi

members=()
if [[ $source == */Unity/unity_*_cxx.cxx ]]; then
    while IFS='"' read -r directive path _; do
        [[ $directive != '#include ' ]] || members+=("$path")
    done <"$source"
else
    members=("$source")
fi

plan=$(LC_ALL=C awk -v exclude="$exclude" -f "$partition" "${members[@]}") || exit
macros=() parts=()
while read -r kind rest; do
    if [[ $kind == macros ]]; then macros+=("$rest"); else parts+=("$kind $rest"); fi
done <<<"$plan"

if ((${#members[@]} == 1)); then
    compile_alone "$object" "$depfile" "${parts[0]%% *}" "${members[0]}"
    exit
fi

mkdir -p "$scratch" || exit
objects=()
for part in "${parts[@]}"; do
    compile_part $part
done
merge_depfiles "${objects[@]/%/.d}" >"$depfile" || exit
if ((${#objects[@]} == 1)); then
    mv "${objects[0]}" "$object" || exit
else
    "$linker" -r -o "$object" "${objects[@]}" || exit
fi
rm -r "$scratch"
