# shellcheck shell=bash
# Bash completion for lockstep. The program says what may follow; if nothing, file names do.

_lockstep() {
  local words=() word program=${1/#\~\//$HOME/}
  # Bash splits --flag=value into three words.
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [[ $word == = ]] || words+=("$word")
  done
  mapfile -t COMPREPLY < <("$program" __complete "${words[@]}" "${2#=}" 2>/dev/null)
}

complete -o default -F _lockstep lockstep
