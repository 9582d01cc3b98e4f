# needs PROGRAM ADVICE: ends the calling script if the program is missing.
needs() {
  command -v "$1" >/dev/null || { echo "$0 needs $1: $2" >&2; exit 1; }
}
