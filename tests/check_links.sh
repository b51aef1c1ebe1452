#!/usr/bin/env bash
# check_links.sh [CHECKOUT]: fails unless every relative link of README.md and docs/*.md names a file
# that exists, and every anchor names a heading of its page.
set -euo pipefail

cd "${1:-$(dirname "$0")/..}"

# Prints a page with its code blocks blanked, so that line numbers hold.
prose() { awk '/^ *```/ { fenced = !fenced; $0 = "" } { print fenced ? "" : $0 }' "$1"; }

# Prints the anchors that GitHub gives to a page's headings.
anchors() {
  prose "$1" | sed -nE '/^#+ / { s/^#+ +//; s/\]\([^)]*\)//g; s/[^[:alnum:] _-]//g; y/ /-/; p }' |
    awk '{ $0 = tolower($0); repeats = seen[$0]++; print $0 (repeats ? "-" repeats : "") }'
}

# Prints LINE:TARGET for each "[text](TARGET)" and "[name]: TARGET" outside code.
links() {
  # shellcheck disable=SC2016
  prose "$1" | sed 's/`[^`]*`//g' | grep -noP '(\]\(|^\[[^]]+\]: +)\K[^) ]+'
}

status=0
for page in README.md docs/*.md; do
  while IFS=: read -r line target; do
    [[ ! $target =~ ^[a-z]+: ]] || continue
    path=${target%%#*}
    file=$(dirname "$page")/${path:-$(basename "$page")}
    if [[ ! -e $file ]]; then
      echo "$page:$line: $target: no such file" >&2
      status=1
    elif [[ $target == *#* ]] && ! grep -qxF -- "${target#*#}" <<<"$(anchors "$file")"; then
      echo "$page:$line: $target: no such heading" >&2
      status=1
    fi
  done < <(links "$page")
done
exit $status
