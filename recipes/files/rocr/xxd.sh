#!/usr/bin/env bash
# `xxd -i FILE`, with which ROCr embeds GPU code. conda-forge has xxd only inside vim.

set -euo pipefail

if [[ $# != 2 || $1 != -i ]]; then
    echo 'this xxd supports only `xxd -i FILE`' >&2
    exit 2
fi

name=${2//[^A-Za-z0-9]/_}
echo "unsigned char ${name}[] = {"
basenc --base16 --wrap=64 -- "$2" | sed 's/../0x&,/g'
echo "};"
echo "unsigned int ${name}_len = sizeof $name;"
