# shellcheck shell=bash
# Sourced by scripts/quickstart: finds out, with nothing built, whether peftrun will get a model from the hub.
# It reads the variables of docs/models.md.

is_on() { [[ ${1,,} =~ ^(1|true|yes|on)$ ]]; }

# Whether the cache $1 holds weights for the revision $3 of the repository $2.
is_cached() {
  local repo=$1/models--${2//\//--} commit=$3 file
  [[ ! -f $repo/refs/$3 ]] || commit=$(<"$repo/refs/$3")
  for file in "$repo/snapshots/$commit"/*.{safetensors,bin}; do
    [[ ! -e $file ]] || return 0
  done
  return 1
}

# Sets $status and $body to the answer of the address $1, with the token $2 and any further arguments for curl.
ask_hub() {
  local bundle=${SSL_CERT_FILE:-${CURL_CA_BUNDLE:-${REQUESTS_CA_BUNDLE:-}}}
  # The token goes in by stdin, where other users' `ps` does not show it.
  body=$(curl --disable --silent --show-error --globoff --location --connect-timeout 5 --retry 3 --retry-max-time 10 \
    --max-time "${HF_HUB_DOWNLOAD_TIMEOUT:-10}" ${bundle:+--cacert "${bundle/#\~\//$HOME/}"} --header @- \
    --write-out '%{http_code}' "${@:3}" --url "$1" <<<"${2:+Authorization: Bearer $2}") || true
  status=${body: -3}
  # An expired token is turned down even for a public model.
  [[ $status != 401 || -z $2 ]] || ask_hub "$1" '' "${@:3}"
}

# Ends the script, as peftrun would later, unless the revision $2 of the model $1 is a folder, cached or on the hub.
reach_model() {
  local model=${1/#\~\//$HOME/} revision=$2 endpoint=${HF_ENDPOINT:-https://huggingface.co} token='' status body
  local home=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}
  local cache=${HF_HUB_CACHE:-${HUGGINGFACE_HUB_CACHE:-$home/hub}} token_file=${HF_TOKEN_PATH:-$home/token}
  cache=${cache/#\~\//$HOME/} token_file=${token_file/#\~\//$HOME/}
  [[ ! -d $model ]] || return 0
  [[ $model =~ ^[[:alnum:]_][[:alnum:]_.-]*(/[[:alnum:]_.-]+)?$ ]] ||
    die "$model: there is no such folder; correct the path, or give a hub id of the form OWNER/NAME"
  ! is_cached "$cache" "$model" "$revision" || return 0
  local offline=HF_HUB_OFFLINE
  [[ -n ${HF_HUB_OFFLINE:-} ]] || offline=TRANSFORMERS_OFFLINE
  ! is_on "${!offline:-}" || die "$model is not in the cache $cache, and $offline is set; unset it"
  if ! is_on "${HF_HUB_DISABLE_IMPLICIT_TOKEN:-}"; then
    token=${HF_TOKEN:-${HUGGING_FACE_HUB_TOKEN:-$(cat "$token_file" 2>/dev/null || true)}}
    token=${token//[[:space:]]/}
  fi

  local listing=${endpoint%/}/api/models/$model/revision name=${revision//\//%2F} weights
  ask_hub "$listing/$name" "$token"
  # peftrun takes a commit that a mirror does not list from main, if that is at it.
  if [[ $status == 40[134] && $revision =~ ^[0-9a-f]{40}$ ]]; then
    name=main
    ask_hub "$listing/$name" "$token"
    [[ $status != 200 || $body == *"\"$revision\""* ]] || status=404
  fi
  if [[ $status == 200 ]]; then
    # A gated model is listed too, and weights come from another host, which a firewall may bar.
    weights=$(grep -oE '"((adapter|pytorch)_)?model[-0-9of]*\.(safetensors|bin)"' <<<"$body" | sed -n '1s/"//gp') ||
      die "$model has no weights at revision '$revision'; give a model in the transformers format"
    ask_hub "${endpoint%/}/$model/resolve/$name/$weights" "$token" --range 0-0 --max-filesize 100000 --output /dev/null
    [[ $status != 2* ]] || return 0
  fi
  case $status in
    401 | 403 | 404)
      die "the hub refuses revision '$revision' of $model with HTTP $status; check the spelling, and for a gated or" \
        "private model, HF_TOKEN"
      ;;
    000 | 3?? | '') say "cannot reach the hub or its storage for $model; check the network, HF_ENDPOINT and any proxy" ;;
    *) say "the hub answers with HTTP $status for $model; check HF_ENDPOINT, or try again later" ;;
  esac
  exit 1
}
