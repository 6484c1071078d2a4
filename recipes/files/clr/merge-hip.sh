# Makes the HIP source folder that CLR expects: the headers and version of an installed HIP, and the build files of an
# older source archive. Usage: merge-hip.sh ARCHIVE INSTALLED OUTPUT
set -eu

rm -rf "$3"
mkdir -p "$3"
cp -R --preserve=timestamps "$1/bin" "$1/cmake" "$1/hip-lang-config.cmake.in" "$1/LICENSE.txt" "$2/include" "$3"
chmod -R u+w "$3"
sed -n 's/^HIP_VERSION_\(MAJOR\|MINOR\|PATCH\)=//p' "$2/share/hip/version" > "$3/VERSION"
touch -r "$2/share/hip/version" "$3/VERSION"
