#!/usr/bin/env bash
# Runs fsl-jax on a Cloud TPU VM, from this clone. docs/launch.md has the whole story.
set -euo pipefail

usage() {
  cat <<'END'
usage: launch/tpu.sh ACTION --name=NAME --zone=ZONE --project=PROJECT [OPTION...] [-- COMMAND...]

  start    create, set up, run COMMAND, and watch it
  create   make the TPU
  setup    copy this clone to every worker, and install it
  run      start `fsl-jax COMMAND` on every worker, detached
  watch    wait for COMMAND to end; after a pre-emption, make the TPU again and resume
  logs     follow the workers' logs
  delete   delete the TPU, which ends its billing

  --type=TYPE         the accelerator (default: v5litepod-8)
  --runtime=VERSION   its software (default: the one for TYPE)
  --spot              cheaper, and may be taken away; needs a gs:// workdir
  --queued            wait in a queue until there is capacity
  --before=SHELL      run on every worker after installing, as to fetch prepared data
  --delete-when-done  for start and watch: delete the TPU once COMMAND has succeeded
  --worker=N          whose log to follow (default: all, since any of them may be process 0)
  --poll=SECONDS      between two looks at the TPU (default: 60)
  --patience=LOOKS    how long a repair may last, and how long a job must run for its earlier
                      failures to be forgotten (default: 60)
  --dry-run           print every gcloud command, and run none
END
}

say() { printf '%s\n' "$*" >&2; }
refuse() { say "tpu.sh: $*"; exit 2; }

# Words for a shell to read back as they are.
quote() {
  local word line="" mark="'\\''"
  for word in "$@"; do
    [[ $word =~ ^[A-Za-z0-9_@%+=:,./-]+$ ]] || word="'${word//\'/$mark}'"
    line+="${line:+ }$word"
  done
  printf '%s' "$line"
}

action=${1:-} name="" zone="" project="" type=v5litepod-8 runtime="" before="" worker=all
poll=60 patience=60 spot="" queued="" dry="" delete_when_done="" workdir="" output="" job=() sent=()
case $action in
  start | create | setup | run | watch | logs | delete) shift ;;
  -h | --help) usage; exit ;;
  *) usage >&2; exit 2 ;;
esac
while (($#)); do
  case $1 in
    --name=* | --zone=* | --project=* | --type=* | --runtime=* | --before=* | --worker=* | --poll=* | \
      --patience=*)
      key=${1%%=*}
      printf -v "${key#--}" '%s' "${1#*=}" ;;
    --spot) spot=1 ;;
    --queued) queued=1 ;;
    --dry-run) dry=1 ;;
    --delete-when-done) delete_when_done=1 ;;
    --) shift; job=("$@"); break ;;
    *) refuse "unknown option $1. Options take =VALUE, and fsl-jax's own go after --." ;;
  esac
  shift
done
[[ $name && $zone && $project ]] || refuse "give --name, --zone and --project."
[[ $name =~ ^[a-z][a-z0-9-]*$ ]] || refuse "--name takes small letters, digits and hyphens."
[[ $poll =~ ^[0-9]+$ ]] || refuse "--poll takes whole seconds."
[[ $patience =~ ^[1-9][0-9]*$ ]] || refuse "--patience takes a number of looks, from 1."
if [[ $action =~ ^(start|run|watch)$ ]]; then
  ((${#job[@]})) || refuse "give fsl-jax's command after --, as in: -- train --config=ier --workdir=gs://BUCKET/ier"
  last=""
  for i in "${!job[@]}"; do
    word=${job[i]} flag=""
    [[ $word =~ ^--(config|plugin)= ]] && flag=${word%%=*}=
    if [[ $flag || $last =~ ^--(config|plugin)$ ]]; then
      value=${word#"$flag"}
      file=${value%%:*}
      here=${file/#\~/${HOME:-}}
      # The job runs in a folder of its own, so it is sent a copy of each Python file that it names.
      if [[ $file == *.py && -f $here ]]; then
        sent[i]=$here
        job[i]=$flag../sent/$i/${file##*/}${value#"$file"}
      elif [[ $file == *.py && ! $before ]]; then
        refuse "$file does not exist here, and there is no --before to make it on the TPU."
      fi
    fi
    [[ $last == --workdir ]] && workdir=$word
    [[ $word == --workdir=* ]] && workdir=${word#*=}
    [[ $last == --output ]] && output=$word
    [[ $word == --output=* ]] && output=${word#*=}
    last=$word
  done
  for path in "$workdir" "$output"; do
    if [[ $path && $path != gs://* && ($spot || $delete_when_done) ]]; then
      refuse "$path would be lost with the TPU's disk. Give a gs:// path."
    fi
  done
fi
if [[ ! $runtime ]]; then
  case $type in
    v6e*) runtime=v2-alpha-tpuv6e ;;
    v5p*) runtime=v2-alpha-tpuv5 ;;
    v5litepod*) runtime=v2-alpha-tpuv5-lite ;;
    v[234]-*) runtime=tpu-ubuntu2204-base ;;
    *) refuse "give --runtime for the type $type. (v5e is spelt v5litepod-8.)" ;;
  esac
fi
repo=$(cd "$(dirname "$0")/.." && pwd)
place=("--zone=$zone" "--project=$project")

tpus() {
  if [[ $dry ]]; then
    say "$(quote gcloud compute tpus "$@" "${place[@]}")"
  else
    gcloud compute tpus "$@" "${place[@]}"
  fi
}

on() { tpus tpu-vm ssh "$name" "--worker=$1" "--command=$2"; }

# These two print nothing for what does not exist, and fail if the cloud cannot be asked.
vm_state() { tpus tpu-vm list "--filter=name~/$name\$" "--format=value(state)"; }
queue_state() { tpus queued-resources list "--filter=name~/$name\$" "--format=value(state.state)"; }

create() {
  if [[ ! $queued ]]; then
    tpus tpu-vm create "$name" "--accelerator-type=$type" "--version=$runtime" ${spot:+--spot}
    return
  fi
  tpus queued-resources create "$name" "--node-id=$name" "--accelerator-type=$type" \
    "--runtime-version=$runtime" ${spot:+--spot} || return
  local state
  while state=$(queue_state) || state=unknown; [[ ! $dry && $state != ACTIVE ]]; do
    say "The request for $name is ${state:-gone}."
    [[ $state =~ ^(FAILED|SUSPENDED|)$ ]] && return 1
    sleep "$poll"
  done
}

delete() {
  local request vm
  request=$(queue_state) || request=${queued:+unknown}
  vm=$(vm_state) || vm=unknown
  if [[ $request || ($dry && $queued) ]]; then
    tpus queued-resources delete "$name" --force --quiet # A request holds quota in every state.
  elif [[ $vm || $dry ]]; then
    tpus tpu-vm delete "$name" --quiet
  fi
}

# Only the package travels, so no data, run or key that lies in the clone does.
setup() {
  COPYFILE_DISABLE=1 tar -czf "$scratch/fsl_jax.tar.gz" -C "$repo" --exclude=__pycache__ \
    fsl_jax configs pyproject.toml setup.py README.md || return
  tpus tpu-vm scp "$scratch/fsl_jax.tar.gz" "$name:" --worker=all || return
  # The images' own Python is too old for JAX.
  on all 'set -e
rm -rf fsl/source && mkdir -p fsl/source && tar -xzf fsl_jax.tar.gz -C fsl/source
python3 -m pip install --quiet --upgrade --target=fsl/tools uv
test -d fsl/venv || fsl/tools/bin/uv venv --quiet --python='"$(<"$repo/.python-version")"' fsl/venv
fsl/tools/bin/uv pip install --quiet --python=fsl/venv --reinstall-package=fsl-jax "./fsl/source[tpu]"' || return
  [[ ! $before ]] || on all "set -e; . fsl/venv/bin/activate; $before"
}

# The job holds fsl/lock while it lives, and leaves its exit status in fsl/status.
run() {
  local cache=() command i unpack=""
  if ((${#sent[@]})); then
    # Packed once, so that editing a file does not change a job that is started again.
    if [[ ! -f $scratch/sent.tar.gz ]]; then
      for i in "${!sent[@]}"; do
        mkdir -p "$scratch/sent/$i" && cp -- "${sent[i]}" "$scratch/sent/$i" || return
      done
      COPYFILE_DISABLE=1 tar -czf "$scratch/sent.tar.gz" -C "$scratch" sent || return
    fi
    tpus tpu-vm scp "$scratch/sent.tar.gz" "$name:" --worker=all || return
    unpack="tar -xzf sent.tar.gz -C fsl; "
  fi
  # With the workdir, compiled programs outlast the VM.
  [[ $workdir != gs://* ]] || cache=("JAX_COMPILATION_CACHE_DIR=${workdir%/}/compiled")
  command=$(quote env PYTHONUNBUFFERED=1 ${cache[@]+"${cache[@]}"} "../venv/bin/fsl-jax" "${job[@]}" --distributed)
  on all "set -e; exec 9>fsl/lock
flock -n 9 || { echo 'A job is running here already.' >&2; exit 1; }
${unpack}rm -f fsl/status; mkdir -p fsl/work; cd fsl/work
nohup setsid sh -c $(quote "$command; echo \$? >../status") >>../log 2>&1 </dev/null &"
}

# "running", an exit status, or "lost" if the VM has restarted.
job_state() {
  on 0 'if [ ! -d fsl/venv ]; then echo bare; elif flock -n fsl/lock true; then cat fsl/status 2>/dev/null || echo lost; else echo running; fi'
}

watch() {
  local vm state request restarts=0 remaking="" now last="" looks=0
  if [[ $dry ]]; then
    vm_state && job_state
    say "# After a pre-emption:"
    delete && create && setup && run
    [[ ! $delete_when_done ]] || { say "# When it has succeeded:"; delete; }
    return
  fi
  while true; do
    # A question that fails is only asked again: it is no reason to delete anything.
    vm=$(vm_state) || vm=unknown
    state=""
    [[ $vm != READY ]] || state=$(job_state) || state=unknown
    now="$name is ${vm:-not there}${state:+, and the job is $state}."
    [[ $state =~ ^(running|unknown|)$ ]] || now="" # An end is reported below.
    if [[ $now == "$last" ]]; then
      looks=$((looks + 1))
    else
      last=$now looks=1
      [[ ! $now ]] || say "$now"
    fi
    case $vm in
      READY)
        remaking=""
        case $state in
          0) break ;;
          running) ((looks < patience)) || restarts=0 ;;
          unknown) ;;
          # 1, 134, 137 and 143 are also what the loss of another worker looks like.
          bare | lost | 1 | 134 | 137 | 143)
            if ((++restarts > 3)); then
              say "The job keeps ending ($state). See: $(again logs)"
              return 1
            fi
            say "The job is not running ($state). Starting it."
            if [[ $state != bare ]] || setup; then run || true; fi ;;
          *)
            say "The job failed with status $state. See: $(again logs)"
            return 1 ;;
        esac ;;
      STOPPED)
        say "$name has been stopped. Start it with gcloud, and then watch it again."
        return 1 ;;
      PREEMPTED | TERMINATED | "" | REPAIRING | HIDDEN | UNKNOWN)
        if [[ $vm =~ ^(REPAIRING|HIDDEN|UNKNOWN)$ ]] && ((looks < patience)); then
          sleep "$poll" # It may come back.
          continue
        fi
        request=$(queue_state) || request=unknown
        if [[ ! $vm && $request && ! $request =~ ^(SUSPENDED|FAILED)$ ]]; then
          sleep "$poll" # It has its place in the queue.
          continue
        fi
        # What has gone without a trace was deleted on purpose.
        if [[ $workdir != gs://* || ! ($vm || $request || $remaking) ]]; then
          say "It is made again only if the cloud took it away, and only for a gs:// workdir."
          return 1
        fi
        say "Making it again."
        restarts=0 remaking=1 last=""
        { delete && create && setup && run; } || say "That failed, and will be tried again." ;;
    esac
    sleep "$poll"
  done
  say "The job has succeeded."
  [[ ! $delete_when_done ]] || delete
}

again() { quote "$0" "$1" "--name=$name" "${place[@]}"; }

# However the script ends.
bill() {
  local vm request
  rm -rf "$scratch"
  [[ ! $dry ]] || return 0
  vm=$(vm_state) || vm="of unknown state"
  request=$(queue_state) || request="of unknown state"
  if [[ $vm ]]; then
    say "The TPU $name ($vm) is left, and is billed whether or not a job runs. To end that: $(again delete)"
  elif [[ $request ]]; then
    say "The request $name ($request) is left, and is billed once it gets a TPU. To end it: $(again delete)"
  else
    say "No TPU named $name is left in $zone. Only what is in your buckets is billed."
  fi
}
scratch=$(mktemp -d)
trap bill EXIT

case $action in
  start) create; setup; run; watch ;;
  logs) on "$worker" "tail -n 50 -F fsl/log" ;;
  *) "$action" ;;
esac
