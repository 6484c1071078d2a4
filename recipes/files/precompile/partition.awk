# Decides which of the C++ sources in ARGV can share a translation unit, and which can use a precompiled header.
# A clash that the compiler reports only costs time. This looks for those that it would accept with another meaning:
#
# - a macro that configures a header, which would come too late once the header is precompiled;
# - a name that one file declares and another uses, which could pick the wrong overload.
#
# It reads text, not C++, and relies on declarations at namespace scope starting in the first column.
#
# Prints "macros NAME…" for each file, with the macros to undefine after it. Then, with files numbered from 0, prints
# "shared N…" for each part that may be compiled together, and "plain N" for each file to be compiled as it stands.

BEGIN {
    count = ARGC - 1
    parts = 0
    for (file = 0; file < count; file++) {
        scan(file, ARGV[file + 1])
        print "macros" macros[file]
    }
    for (file = 0; file < count; file++) {
        if (plain[file]) {
            print "plain", file
            continue
        }
        for (part = 0; part < parts && !fits(file, part); part++) {}
        if (part == parts) parts++
        members[part] = members[part] " " file
    }
    for (part = 0; part < parts; part++) print "shared" members[part]
}

function scan(file, path,    name, line, pending, head) {
    name = path
    sub(/.*\//, "", name)
    plain[file] = index(exclude, "/" name "/")
    while ((getline line < path) > 0) {
        if (line ~ /^[ \t]*#/) {
            directive(file, line, pending)
        } else if (count > 1) {
            gsub(/"([^"\\]|\\.)*"/, "", line)
            sub(/\/\/.*/, "", line)
            if (head != "" || line ~ /^[A-Za-z_]/) head = head " " line
            if (head ~ /[(={;[]/) {
                declare(file, head)
                head = ""
            }
            use(file, line)
        }
    }
    close(path)
}

# `pending` holds the file's own macros that are still defined.
function directive(file, line, pending,    words, name) {
    sub(/^[ \t]*#[ \t]*/, "", line)
    split(line, words, /[^A-Za-z0-9_]+/)
    if (words[1] == "define") {
        macros[file] = macros[file] " " words[2]
        # LLVM's label for debug output is often defined first, and configures nothing.
        if (words[2] != "DEBUG_TYPE") pending[words[2]] = 1
        if (count > 1) use(file, line)
    } else if (words[1] == "undef") {
        delete pending[words[2]]
    } else if (words[1] == "include" && line ~ /\.(inc|def)[">]/) {
        # A table consumes the macros that were defined for it.
        split("", pending)
    } else if (words[1] == "include") {
        for (name in pending) plain[file] = 1
        # This header refuses to be read twice, though it holds only macros.
        if (line ~ /clang\/Config\/config\.h/) macros[file] = macros[file] " CLANG_CONFIG_H"
    }
}

function declare(file, head,    name) {
    if (head ~ /^ (namespace|using namespace|public|protected|private)[ :{]/) return
    if (head ~ /^ [A-Z_]+\(/) {
        # A macro such as STATISTIC declares its first argument.
        if (head ~ /^ INITIALIZE_/) return
        sub(/^ [A-Z_]+\( */, "", head)
        sub(/[^A-Za-z0-9_].*/, "", head)
    }
    sub(/[(={;[].*/, "", head)
    sub(/( final)? : .*/, "", head)
    sub(/( final)? *$/, "", head)
    if (!match(head, /[A-Za-z0-9_:~]+$/)) return
    name = substr(head, RSTART)
    if (name !~ /:|^(enum|struct|union|class|extern|operator|static_assert|typename|void|bool)$/)
        declared[file] = declared[file] " " name
}

# Members are looked up in their class, whatever else has their name.
function use(file, line,    words, n) {
    gsub(/(\.|->)[A-Za-z_][A-Za-z0-9_]*/, " ", line)
    for (n = split(line, words, /[^A-Za-z0-9_]+/); n > 0; n--) used[file, words[n]] = 1
}

function fits(file, part,    earlier, names, i, j) {
    for (i = split(members[part], earlier, " "); i > 0; i--)
        for (j = split(declared[earlier[i]], names, " "); j > 0; j--)
            if ((file, names[j]) in used) return 0
    return 1
}
