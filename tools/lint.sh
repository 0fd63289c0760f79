#!/usr/bin/env bash
# Runs every linter on the given paths, or on the whole project, and fails if any of them does.
# ./dev lint runs it, once gcc has built everything with -Werror.
set -uo pipefail

failed=()

# check NAME PATTERN COMMAND...: runs the command on the files that match, if there are any.
check() {
    local name=$1 pattern=$2 files start=$SECONDS
    shift 2
    mapfile -t files < <(grep -E "$pattern" <<<"$all_files")
    ((${#files[@]})) || return 0
    "$@" "${files[@]}" || failed+=("$name")
    echo "lint: $name: ${#files[@]} files, $((SECONDS - start)) s"
}

# Tests need no annotations.
check_types() {
    local sources others status=0
    # The scripts of examples/llm have the names of others, and one run takes each name once.
    for others in --invert-match --basic-regexp; do
        mapfile -t sources < <(printf '%s\n' "$@" | grep -Ev '(^|/)(tests/|conftest\.py$)' |
            grep "$others" '^examples/llm/')
        ((${#sources[@]} == 0)) || .venv/bin/mypy --no-error-summary "${sources[@]}" || status=1
    done
    return $status
}

all_files=$(git ls-files --cached --others --exclude-standard -- "$@" |
    while read -r file; do [[ ! -f $file ]] || echo "$file"; done)
if [[ -z $all_files ]]; then
    echo "lint: git knows no such files: $*" >&2
    exit 2
fi

check clang-format '\.([ch]|cuh?|cpp)$' "$(command -v clang-format-14 || echo clang-format)" --dry-run --Werror
check shellcheck '\.(sh|bash)$|^dev$|^\.ci/run$' shellcheck --external-sources
check ruff '\.pyi?$' .venv/bin/ruff check --quiet
check 'ruff format' '\.pyi?$' .venv/bin/ruff format --quiet --diff
check mypy '\.pyi?$' check_types
check clang-tidy '\.c$' /usr/bin/python3 tools/tidy.py build

if ((${#failed[@]})); then
    printf 'lint: %s failed\n' "${failed[@]}" >&2
    exit 1
fi
echo "lint: clean"
