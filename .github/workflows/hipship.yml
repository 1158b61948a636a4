# Written by `hipship ci github`. Change the recipe, and run that again.
# Checksum: 9ae9b68d025a9f65
name: hipship
'on':
  pull_request: {}
  merge_group: {}
  push:
    branches:
    - main
  schedule:
  - cron: 17 3 * * *
  workflow_dispatch:
    inputs:
      tier:
        description: The tier to run
        type: choice
        options:
        - pull-request
        - merge
        - nightly
        - emulated
        default: merge
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.event.number || github.run_id }}
  cancel-in-progress: true
env:
  HIPSHIP_TIER: ${{ inputs.tier || (github.event_name == 'pull_request' && 'pull-request') || (github.event_name == 'schedule' && 'nightly') || 'merge' }}
  HIPSHIP_FORK: ${{ github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository && 'true' || '' }}
jobs:
  plan:
    outputs:
      builds: ${{ steps.plan.outputs.builds }}
      tests: ${{ steps.plan.outputs.tests }}
    runs-on:
    - ubuntu-24.04
    steps:
    - name: Install git
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        submodules: recursive
        fetch-depth: 0
    - name: Choose a folder
      run: echo "HIPSHIP_VENV=$RUNNER_TEMP/hipship" >>"$GITHUB_ENV"
    - name: Install hipship
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
        python3 -c 'import ensurepip' 2>/dev/null || need ca-certificates python3-venv
        python3 -m venv --clear "$HIPSHIP_VENV"
        PIP_CONSTRAINT=ci/constraints.txt PIP_BUILD_CONSTRAINT=ci/constraints.txt "$HIPSHIP_VENV/bin/pip" install --quiet .
        # So that none of this is taken for the project's source.
        mkdir -p hipship-ci
        echo '*' >hipship-ci/.gitignore
    - name: Check this file
      run: '"$HIPSHIP_VENV/bin/hipship" ci github recipes/gemm-core/hipship.toml --check --output .github/workflows/hipship.yml'
    - name: Compute the matrix
      id: plan
      run: '"$HIPSHIP_VENV/bin/hipship" ci plan recipes/gemm-core/hipship.toml --tier "$HIPSHIP_TIER" ${HIPSHIP_FORK:+--fork} --github "$GITHUB_OUTPUT"'
  build:
    name: build ${{ matrix.name }}
    needs:
    - plan
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.builds != '[]' }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.builds) }}
    runs-on: ${{ github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository && 'ubuntu-24.04' || matrix.labels }}
    container: ${{ fromJSON(matrix.container) }}
    env:
      HIPSHIP_FLAGS: ${{ matrix.flags }}
      HIPSHIP_SANDBOX: ${{ matrix.sandbox }}
    steps:
    - name: Install git
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        submodules: recursive
        fetch-depth: 0
    - name: Choose a folder
      run: echo "HIPSHIP_VENV=$RUNNER_TEMP/hipship" >>"$GITHUB_ENV"
    - name: Install hipship
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
        python3 -c 'import ensurepip' 2>/dev/null || need ca-certificates python3-venv
        python3 -m venv --clear "$HIPSHIP_VENV"
        PIP_CONSTRAINT=ci/constraints.txt PIP_BUILD_CONSTRAINT=ci/constraints.txt "$HIPSHIP_VENV/bin/pip" install --quiet .
        # So that none of this is taken for the project's source.
        mkdir -p hipship-ci
        echo '*' >hipship-ci/.gitignore
        command -v patch >/dev/null || need patch
        if [ "$HIPSHIP_SANDBOX" = true ]; then
          need bubblewrap ca-certificates debian-archive-keyring gpg gpgv mmdebstrap mount uidmap
          case $HIPSHIP_FLAGS in *=ubuntu-*) need ubuntu-keyring ;; esac
          # Ubuntu keeps user namespaces from ordinary users, and SDKs need them.
          switch=/proc/sys/kernel/apparmor_restrict_unprivileged_userns
          if [ "$(id -u)" != 0 ] && grep -qsx 1 "$switch"; then
            as_root sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          fi
        fi
    - name: Let git read the checkout
      if: fromJSON(matrix.container)
      run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
    - if: matrix.cache
      uses: actions/cache@v4
      with:
        path: |
          ~/.cache/hipship/sdks
          ~/.cache/hipship/downloads
          ~/.cache/hipship/probes
          ~/.cache/hipship/sysroots
          ~/.cache/hipship/python
          ~/.cache/hipship/wheel-sets
        key: ${{ matrix.cache }}
    - if: matrix.cache
      uses: actions/cache@v4
      with:
        path: ~/.cache/hipship/ccache
        key: hipship-ccache-${{ matrix.name }}-${{ github.sha }}
        restore-keys: hipship-ccache-${{ matrix.name }}-
    - name: Build
      run: |
        # shellcheck disable=SC2086
        "$HIPSHIP_VENV/bin/hipship" build recipes/gemm-core/hipship.toml $HIPSHIP_FLAGS --output hipship-ci/dist --results hipship-ci/results
    - if: success()
      uses: actions/upload-artifact@v4
      with:
        name: dist-${{ matrix.folder }}
        path: hipship-ci/dist
        overwrite: true
    - if: always()
      uses: actions/upload-artifact@v4
      with:
        name: results-build-${{ matrix.name }}
        path: hipship-ci/results
        overwrite: true
  test:
    name: test ${{ matrix.name }}
    needs:
    - plan
    - build
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.tests != '[]' }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.tests) }}
    runs-on: ${{ github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name != github.repository && 'ubuntu-24.04' || matrix.labels }}
    container: ${{ fromJSON(matrix.container) }}
    env:
      HIPSHIP_FLAGS: ${{ matrix.flags }}
      HIPSHIP_SANDBOX: ${{ matrix.sandbox }}
    steps:
    - name: Install git
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        submodules: recursive
        fetch-depth: 0
    - name: Choose a folder
      run: echo "HIPSHIP_VENV=$RUNNER_TEMP/hipship" >>"$GITHUB_ENV"
    - name: Install hipship
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
        python3 -c 'import ensurepip' 2>/dev/null || need ca-certificates python3-venv
        python3 -m venv --clear "$HIPSHIP_VENV"
        PIP_CONSTRAINT=ci/constraints.txt PIP_BUILD_CONSTRAINT=ci/constraints.txt "$HIPSHIP_VENV/bin/pip" install --quiet .
        # So that none of this is taken for the project's source.
        mkdir -p hipship-ci
        echo '*' >hipship-ci/.gitignore
        command -v patch >/dev/null || need patch
        if [ "$HIPSHIP_SANDBOX" = true ]; then
          need bubblewrap ca-certificates debian-archive-keyring gpg gpgv mmdebstrap mount uidmap
          case $HIPSHIP_FLAGS in *=ubuntu-*) need ubuntu-keyring ;; esac
          # Ubuntu keeps user namespaces from ordinary users, and SDKs need them.
          switch=/proc/sys/kernel/apparmor_restrict_unprivileged_userns
          if [ "$(id -u)" != 0 ] && grep -qsx 1 "$switch"; then
            as_root sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          fi
        fi
    - name: Let git read the checkout
      if: fromJSON(matrix.container)
      run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
    - if: matrix.cache
      uses: actions/cache@v4
      with:
        path: |
          ~/.cache/hipship/sdks
          ~/.cache/hipship/downloads
          ~/.cache/hipship/probes
          ~/.cache/hipship/sysroots
          ~/.cache/hipship/python
          ~/.cache/hipship/wheel-sets
        key: ${{ matrix.cache }}
    - uses: actions/download-artifact@v5
      with:
        name: dist-${{ matrix.folder }}
        path: hipship-ci/dist
    - name: Test
      run: |
        # shellcheck disable=SC2086
        "$HIPSHIP_VENV/bin/hipship" test recipes/gemm-core/hipship.toml $HIPSHIP_FLAGS --artifacts hipship-ci/dist --results hipship-ci/results
    - if: always()
      uses: actions/upload-artifact@v4
      with:
        name: results-test-${{ matrix.name }}
        path: hipship-ci/results
        overwrite: true
  check-repository:
    runs-on:
    - ubuntu-24.04
    steps:
    - name: Install git
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        submodules: recursive
        fetch-depth: 0
    - run: ci/setup.sh --dev && .ci/run
  check-newest:
    if: contains(fromJSON('["nightly"]'), inputs.tier || (github.event_name == 'pull_request' && 'pull-request') || (github.event_name == 'schedule' && 'nightly') || 'merge')
    runs-on:
    - ubuntu-24.04
    steps:
    - name: Install git
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        submodules: recursive
        fetch-depth: 0
    - run: ci/setup.sh --dev && make update-pins && git --no-pager diff && make dist && .ci/run
  check-long-tests:
    if: contains(fromJSON('["nightly"]'), inputs.tier || (github.event_name == 'pull_request' && 'pull-request') || (github.event_name == 'schedule' && 'nightly') || 'merge')
    runs-on:
    - ubuntu-24.04
    steps:
    - name: Install git
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        submodules: recursive
        fetch-depth: 0
    - run: make test-nightly
  check-amd-6-4:
    if: contains(fromJSON('["nightly"]'), inputs.tier || (github.event_name == 'pull_request' && 'pull-request') || (github.event_name == 'schedule' && 'nightly') || 'merge')
    runs-on:
    - ubuntu-24.04
    steps:
    - name: Install git
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        submodules: recursive
        fetch-depth: 0
    - run: make trial-amd ARGS='--amd-servers --rocm 6.4'
  check-amd-7-2:
    if: contains(fromJSON('["nightly"]'), inputs.tier || (github.event_name == 'pull_request' && 'pull-request') || (github.event_name == 'schedule' && 'nightly') || 'merge')
    runs-on:
    - ubuntu-24.04
    steps:
    - name: Install git
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        submodules: recursive
        fetch-depth: 0
    - run: make trial-amd ARGS='--amd-servers --rocm 7.2'
  check-amd-10-0:
    if: contains(fromJSON('["nightly"]'), inputs.tier || (github.event_name == 'pull_request' && 'pull-request') || (github.event_name == 'schedule' && 'nightly') || 'merge')
    runs-on:
    - ubuntu-24.04
    steps:
    - name: Install git
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        submodules: recursive
        fetch-depth: 0
    - run: make trial-amd ARGS='--amd-servers --rocm 10.0'
  summary:
    name: hipship
    needs:
    - plan
    - build
    - test
    - check-repository
    - check-newest
    - check-long-tests
    - check-amd-6-4
    - check-amd-7-2
    - check-amd-10-0
    if: always()
    runs-on:
    - ubuntu-24.04
    steps:
    - name: Install git
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        submodules: recursive
        fetch-depth: 0
    - name: Choose a folder
      run: echo "HIPSHIP_VENV=$RUNNER_TEMP/hipship" >>"$GITHUB_ENV"
    - name: Install hipship
      run: |
        as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }
        need() {
          missing=
          for package; do
            dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null |
              grep -qx installed || missing="$missing $package"
          done
          [ -n "$missing" ] || return 0
          as_root apt-get update -qq
          # shellcheck disable=SC2086
          as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
        }
        command -v git >/dev/null || need ca-certificates git
        python3 -c 'import ensurepip' 2>/dev/null || need ca-certificates python3-venv
        python3 -m venv --clear "$HIPSHIP_VENV"
        PIP_CONSTRAINT=ci/constraints.txt PIP_BUILD_CONSTRAINT=ci/constraints.txt "$HIPSHIP_VENV/bin/pip" install --quiet .
        # So that none of this is taken for the project's source.
        mkdir -p hipship-ci
        echo '*' >hipship-ci/.gitignore
    - uses: actions/download-artifact@v5
      with:
        pattern: results-*
        path: hipship-ci/results
    - uses: actions/cache/restore@v4
      with:
        path: hipship-ci/earlier
        key: hipship-results-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: hipship-results-
    - name: Report
      run: |
        "$HIPSHIP_VENV/bin/hipship" ci plan recipes/gemm-core/hipship.toml --tier "$HIPSHIP_TIER" ${HIPSHIP_FORK:+--fork} --results hipship-ci/results
        mkdir -p hipship-ci/earlier
        "$HIPSHIP_VENV/bin/hipship" report hipship-ci/results --against hipship-ci/earlier --markdown "$GITHUB_STEP_SUMMARY" \
          --html hipship-ci/report/index.html --junit hipship-ci/report/junit.xml
    - name: Require every job
      if: always()
      env:
        RESULTS: ${{ needs.plan.result }} ${{ needs.check-repository.result }} ${{ !contains(fromJSON('["nightly"]'), inputs.tier || (github.event_name == 'pull_request' && 'pull-request') || (github.event_name == 'schedule' && 'nightly') || 'merge') && 'success' || needs.check-newest.result }} ${{ !contains(fromJSON('["nightly"]'), inputs.tier || (github.event_name == 'pull_request' && 'pull-request') || (github.event_name == 'schedule' && 'nightly') || 'merge') && 'success' || needs.check-long-tests.result }} ${{ !contains(fromJSON('["nightly"]'), inputs.tier || (github.event_name == 'pull_request' && 'pull-request') || (github.event_name == 'schedule' && 'nightly') || 'merge') && 'success' || needs.check-amd-6-4.result }} ${{ !contains(fromJSON('["nightly"]'), inputs.tier || (github.event_name == 'pull_request' && 'pull-request') || (github.event_name == 'schedule' && 'nightly') || 'merge') && 'success' || needs.check-amd-7-2.result }} ${{ !contains(fromJSON('["nightly"]'), inputs.tier
          || (github.event_name == 'pull_request' && 'pull-request') || (github.event_name == 'schedule' && 'nightly') || 'merge') && 'success' || needs.check-amd-10-0.result }} ${{ needs.plan.outputs.builds == '[]' && 'success' || needs.build.result }} ${{ needs.plan.outputs.tests == '[]' && 'success' || needs.test.result }}
      run: |
        for result in $RESULTS; do
          [ "$result" = success ] || { echo "a job ended as: $result"; exit 1; }
        done
    - if: always()
      uses: actions/upload-artifact@v4
      with:
        name: report
        path: hipship-ci/report
        overwrite: true
    - name: Keep the results for the next run
      if: always() && github.event_name != 'pull_request'
      run: |
        rm -rf hipship-ci/earlier
        cp -r hipship-ci/results hipship-ci/earlier
    - if: always() && github.event_name != 'pull_request'
      uses: actions/cache/save@v4
      with:
        path: hipship-ci/earlier
        key: hipship-results-${{ github.run_id }}-${{ github.run_attempt }}
