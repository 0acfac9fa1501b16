# shellcheck shell=bash
# Throwaway database servers on loopback. Source this file and call `use_servers`.
# Written for bash 3.2, which is what macOS ships.

say() { echo "larder: $*" >&2; }
have() { command -v "$1" >/dev/null 2>&1; }
is_root() { [ "$(id -u)" -eq 0 ]; }

# Debian and Homebrew keep server programs off an ordinary PATH.
find_servers() {
    local folder
    for folder in $(printf '%s\n' /usr/lib/postgresql/*/bin | sort -t/ -k5 -rn) \
        /opt/homebrew/opt/postgresql@17/bin /usr/local/opt/postgresql@17/bin /usr/sbin /sbin; do
        if [ -d "$folder" ]; then PATH=$PATH:$folder; fi
    done
    export PATH
}

apt_install() {
    local sudo=""
    is_root || sudo=sudo
    say "installing with ${sudo:+sudo }apt-get: $*"
    $sudo apt-get update -qq || say "apt-get update failed; trying the package lists at hand"
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

install_servers() {
    local apt="" brew=""
    find_servers
    have initdb || { apt="$apt postgresql" brew="$brew postgresql@17"; }
    [ -n "${LARDER_TEST_MYSQL:-}" ] || have mariadbd || { apt="$apt mariadb-server" brew="$brew mariadb"; }
    [ -n "${LARDER_TEST_REDIS_SERVER:-}" ] || have redis-server || { apt="$apt redis-server" brew="$brew redis"; }
    have openssl || { apt="$apt openssl" brew="$brew openssl"; }
    [ -n "$apt" ] || return 0

    # shellcheck disable=SC2086 # The lists are meant to split.
    if have apt-get; then
        apt_install $apt || return 1
    elif have brew; then
        say "installing with Homebrew:$brew"
        brew install $brew || return 1
    else
        say "found neither apt-get nor Homebrew; install these and run again:$apt"
        return 1
    fi
    find_servers
}

# Postgres refuses to run as root.
unprivileged() {
    if is_root; then (cd / && runuser -u nobody -- "$@"); else "$@"; fi
}

# Below the ports that systems hand to clients, and above those that the test rig takes.
# A server that finds its port taken exits, and is started again on another.
random_port() { echo $((30000 + RANDOM % 2700)); }

# start_postgres FOLDER [VARIABLE]: exports its URL, by default as LARDER_TEST_POSTGRES.
start_postgres() {
    local variable=${2:-LARDER_TEST_POSTGRES} port
    local home=$1/$variable
    mkdir "$home" || return 1
    if is_root; then chown nobody "$home"; fi
    if unprivileged initdb --no-sync --auth=trust --username=postgres --encoding=UTF8 --locale=C \
        "$home/data" >"$1/initdb.log" 2>&1; then
        for _ in 1 2 3 4 5; do
            port=$(random_port)
            if unprivileged env LC_ALL=C pg_ctl start --wait --silent -D "$home/data" -l "$home/log" -o \
                "-h 127.0.0.1 -p $port -k '' -c max_connections=500 -c fsync=off -c full_page_writes=off"; then
                export "$variable=postgres://postgres@127.0.0.1:$port/postgres?sslmode=disable"
                say "Postgres is on port $port"
                return 0
            fi
        done
    fi
    say "Postgres did not start:"
    tail -n 20 "$1/initdb.log" "$home/log" >&2
    return 1
}

# start_mariadb FOLDER: exports LARDER_TEST_MYSQL.
start_mariadb() {
    local home=$1/mariadb port pid
    local options=(--no-defaults "--datadir=$home/data" --innodb-log-file-size=32M)
    mkdir "$home" || return 1
    if is_root; then options+=(--user=root); fi
    if mariadb-install-db "${options[@]}" --auth-root-authentication-method=normal --skip-test-db \
        >"$home/log" 2>&1; then
        for _ in 1 2 3 4 5; do
            port=$(random_port)
            mariadbd "${options[@]}" --bind-address=127.0.0.1 "--port=$port" "--socket=$home/socket" \
                "--tmpdir=$home" --max-connections=500 --character-set-server=utf8mb4 \
                --innodb-flush-log-at-trx-commit=0 --innodb-flush-method=nosync --skip-innodb-doublewrite \
                --debug-no-sync </dev/null >>"$home/log" 2>&1 &
            pid=$!
            echo "$pid" >"$home/pid"
            disown "$pid"
            if wait_for_mariadb "$pid" "$home/socket"; then
                export LARDER_TEST_MYSQL="mysql://root@127.0.0.1:$port/mysql?ssl-mode=disabled"
                say "MariaDB is on port $port"
                return 0
            fi
            stop_mariadb "$1"
        done
    fi
    say "MariaDB did not start:"
    tail -n 20 "$home/log" >&2
    return 1
}

# wait_for_mariadb PID SOCKET: fails when the server exits, or after a minute.
wait_for_mariadb() {
    local deadline=$((SECONDS + 60))
    until mariadb-admin --no-defaults "--socket=$2" --user=root ping >/dev/null 2>&1; do
        kill -0 "$1" 2>/dev/null && [ "$SECONDS" -lt "$deadline" ] || return 1
        sleep 0.1
    done
}

stop_mariadb() {
    [ -f "$1/mariadb/pid" ] || return 0
    kill -9 "$(cat "$1/mariadb/pid")" 2>/dev/null || true
    rm "$1/mariadb/pid"
}

# stop_servers FOLDER: stops what was started in FOLDER and removes it.
stop_servers() {
    local data
    for data in "$1"/LARDER_TEST_POSTGRES*/data; do
        [ -f "$data/postmaster.pid" ] || continue
        unprivileged pg_ctl stop --silent --mode=immediate -D "$data" || true
    done
    stop_mariadb "$1"
    rm -rf "$1"
}

# Installs what is missing and starts each database whose URL is not set, until this shell exits.
use_servers() {
    install_servers || return 1
    # Not under TMPDIR: a socket's path must be short, and `nobody` must be able to enter.
    servers_folder=$(mktemp -d /tmp/larder.XXXXXX) || return 1
    chmod 755 "$servers_folder"
    trap 'stop_servers "$servers_folder"' EXIT
    trap 'exit 129' HUP
    trap 'exit 130' INT
    trap 'exit 143' TERM
    [ -n "${LARDER_TEST_POSTGRES:-}" ] || start_postgres "$servers_folder" || return 1
    [ -n "${LARDER_TEST_MYSQL:-}" ] || start_mariadb "$servers_folder" || return 1
}

# Prints the folder of Postgres 18's programs, installing them if need be. Few systems have them yet.
postgres_18_folder() {
    # Not in the home folder, which `nobody` cannot enter.
    local own folder
    own=/var/tmp/larder-postgres-18-$(id -u)
    for folder in /usr/lib/postgresql/18/bin /opt/homebrew/opt/postgresql@18/bin /usr/local/opt/postgresql@18/bin; do
        if [ -x "$folder/initdb" ]; then echo "$folder" && return 0; fi
    done
    if [ -O "$own" ] && [ -x "$own/bin/initdb" ]; then
        echo "$own/bin"
    elif have micromamba; then
        say "installing Postgres 18 from conda-forge in $own"
        micromamba create --yes --quiet --prefix "$own" --channel conda-forge postgresql=18 >&2 && echo "$own/bin"
    elif have brew; then
        say "installing with Homebrew: postgresql@18"
        brew install postgresql@18 >&2 && echo "$(brew --prefix postgresql@18)/bin"
    else
        say "install Postgres 18 or micromamba, or set LARDER_TEST_POSTGRES_18, and run again"
        return 1
    fi
}

# After `use_servers`: starts a Postgres that has virtual generated columns, unless its URL is set.
use_postgres_18() {
    local folder
    [ -z "${LARDER_TEST_POSTGRES_18:-}" ] || return 0
    folder=$(postgres_18_folder) || return 1
    PATH=$folder:$PATH start_postgres "$servers_folder" LARDER_TEST_POSTGRES_18
}

# Puts on PATH a pgbouncer that keeps prepared statements apart, as 1.21 and later do. It builds one if need be.
use_pgbouncer() {
    local own version=1.24.1 sum=da72a3aba13072876d055a3e58dd4aba4a5de4ed6148e73033185245598fd3e0
    if have pgbouncer && [ "$(pgbouncer --version | sed -n '1s/[^.]*\.\([0-9]*\).*/\1/p')" -ge 21 ]; then return 0; fi
    if ! have apt-get; then
        brew install pgbouncer || { say "install pgbouncer 1.21 or later, and run again" && return 1; }
        return 0
    fi
    # Not in the home folder, which `nobody` cannot enter.
    own=/var/tmp/larder-pgbouncer-$version-$(id -u)
    if ! { [ -O "$own" ] && [ -x "$own/pgbouncer" ]; }; then
        apt_install curl gcc make pkg-config libevent-dev || return 1
        say "building pgbouncer $version in $own"
        rm -rf "$own" && mkdir -m 755 "$own" && (
            cd "$own" &&
                curl --silent --show-error --fail --location --output source.tar.gz \
                    "http://deb.debian.org/debian/pool/main/p/pgbouncer/pgbouncer_$version.orig.tar.gz" &&
                echo "$sum  source.tar.gz" | sha256sum --check --quiet &&
                tar -xzf source.tar.gz --strip-components 1 --no-same-owner &&
                ./configure --quiet --without-openssl --without-cares CFLAGS=-O0 &&
                make --silent pgbouncer
        ) >/dev/null || return 1
    fi
    export PATH=$own:$PATH
}
