"""Shell completion scripts. Each embeds its word list, so completing does not start Python."""

from __future__ import annotations

import shlex

from runner import shipped
from runner.cli.actions import ACTIONS
from runner.cli.describe.declared import all_keys, group_in
from runner.errors import UserError, suggest

_SCRIPTS = {
    "bash": """\
_runner() {
    local word=${COMP_WORDS[COMP_CWORD]}
    COMPREPLY=()
    # After key=, the shell's own completion of files takes over.
    [[ $word == *=* || ${COMP_WORDS[COMP_CWORD-1]} == = ]] && return
    mapfile -t COMPREPLY < <(
        compgen -W %s -- "$word"
        compgen -f -X '!*.y*ml' -- "$word"
    )
    if [[ ${COMPREPLY[0]} == *= ]]; then compopt -o nospace 2>/dev/null || true; fi
}
complete -o plusdirs -o default -F _runner runner
""",
    "zsh": """\
#compdef runner
_runner() {
    if compset -P '*='; then _files; return; fi
    local known=%s
    local -a all=(${=known})
    compadd -S '' -- ${(M)all:#*=}
    compadd -- ${all:#*=}
    _files -g '*.(yaml|yml)'
}
compdef _runner runner
""",
}


def script(shell: str) -> str:
    """Returns the script that completes actions, keys and shipped files in `shell`."""
    if shell not in _SCRIPTS:
        raise UserError(f"there is no completion for {shell!r}. {suggest(shell, _SCRIPTS)}")
    keys = (
        f"{key}="
        for key, declared in all_keys().items()
        if not group_in(declared) or declared.default != {}
    )
    words = [*ACTIONS, *(path.name for path in shipped.files()), *keys, "--help", "--allow-code"]
    return _SCRIPTS[shell] % shlex.quote(" ".join(sorted(words)))
