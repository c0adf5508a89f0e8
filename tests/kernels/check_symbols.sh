#!/usr/bin/env bash
# check_symbols.sh NM NAMESPACE OBJECT...
# Fails if the objects export a function whose name does not involve NAMESPACE.
set -euo pipefail

functions=$("$1" --demangle --defined-only --extern-only "${@:3}" | grep -E '^[0-9a-f]+ [TW] ')
# Clang's helper for noexcept has no vector code.
! grep -vF -e "$2" -e __clang_call_terminate <<<"$functions"
