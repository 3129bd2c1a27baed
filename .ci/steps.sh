# What `run` and `release` share.

step() {
    printf '\n== [%ss] %s\n' "$SECONDS" "$*"
    "$@"
}

install_packages() {
    local missing=() sudo=()
    command -v dpkg-query >/dev/null || return 0
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    step "${sudo[@]}" apt-get update -qq
    step "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}"
}

install_packages ca-certificates g++ python3-pip python3-venv

# The wrapper is compiled with -Wall -Wextra, and this adds -Werror.
export NVINFER_WERROR=1 CARGO_INCREMENTAL=0
