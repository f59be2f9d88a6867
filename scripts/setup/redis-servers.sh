# shellcheck shell=bash
# Each server that `make conformance` runs, in a folder of its own under .tools/servers.
install_server() {
    [[ -x $TOOLS/servers/$1/bin/${2%=*} ]] || conda_install "servers/$1" "$2" ||
        fail "install micromamba, mamba or conda, which fetch $2 from conda-forge"
}

install_server redis-7 redis-server=7.2
install_server redis-8 redis-server=8.8
install_server valkey valkey-server=9.1
