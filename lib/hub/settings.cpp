#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <initializer_list>

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/files/files.hpp"
#include "core/strings.hpp"
#include "hub/hub.hpp"
#include "hub/names.hpp"

namespace peftrun {
namespace {

// Of `user`, or if that is empty, of whoever runs this.
std::optional<std::string> home_folder(const std::string& user) {
  if (user.empty() && std::getenv("HOME") != nullptr) return environment_variable("HOME");
  const passwd* account = user.empty() ? ::getpwuid(::getuid()) : ::getpwnam(user.c_str());
  if (account == nullptr) return std::nullopt;
  return account->pw_dir;
}

// As Python's os.path.expanduser.
std::string expand_user(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  const auto home = home_folder(path.substr(1, end - 1));
  return home ? *home + path.substr(end) : path;
}

// As Python's os.path.expandvars: $NAME and ${NAME}, which stay as they are if NAME is unset.
std::string expand_variables(std::string path) {
  const auto is_word_letter = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  for (size_t start = path.find('$'); start != std::string::npos; start = path.find('$', start)) {
    const bool has_braces = path[start + 1] == '{' && path.find('}', start) != std::string::npos;
    size_t end = has_braces ? path.find('}', start) + 1 : start + 1;
    while (!has_braces && is_word_letter(path[end])) ++end;
    const std::string reference = path.substr(start, end - start);
    const std::string name = has_braces ? reference.substr(2, reference.size() - 3) : reference.substr(1);
    const char* found = std::getenv(name.c_str());
    const std::string value = found != nullptr ? found : reference;
    path.replace(start, reference.size(), value);
    start += value.size();
  }
  return path;
}

// The first that has a value, or else the last.
const char* first_set(std::initializer_list<const char*> names) {
  return *std::find_if(names.begin(), names.end() - 1,
                       [](const char* name) { return environment_variable(name).has_value(); });
}

// Job scripts and container files often leave ~ and $NAME unexpanded.
std::optional<fs::path> path_variable(const char* name) {
  const auto value = environment_variable(name);
  if (!value) return std::nullopt;
  return expand_variables(expand_user(*value));
}

bool flag_variable(const char* name) {
  const std::string value = environment_variable(name).value_or("0");
  const std::string word = lower_case(value);
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  throw InputError("{} is '{}'; set it to 1 or 0", name, value);
}

// 0 stands for the default.
std::optional<double> seconds_variable(const char* name) {
  const auto value = environment_variable(name);
  if (!value) return std::nullopt;
  char* end = nullptr;
  const double seconds = std::strtod(value->c_str(), &end);
  if (*end == '\0' && seconds > 0) return seconds;
  if (*end == '\0' && seconds == 0) return std::nullopt;
  throw InputError("{} is '{}'; set it to a number of seconds above 0", name, *value);
}

std::optional<fs::path> hugging_face_home() {
  if (auto home = path_variable("HF_HOME")) return home;
  if (const auto caches = path_variable("XDG_CACHE_HOME")) return *caches / "huggingface";
  if (const auto home = home_folder("")) return fs::path(*home) / ".cache" / "huggingface";
  return std::nullopt;
}

// A shared HF_HOME may hold someone else's token file, which should not stop work that needs no token.
std::string read_token_file(const fs::path& path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return {};
  try {
    return read_text_file(path);
  } catch (const InputError& error) {
    log::warn("going on without a hub token: {}", error.what());
    return {};
  }
}

std::string cleaned(std::string token) {
  std::erase_if(token, [](char letter) { return letter == '\r' || letter == '\n'; });
  return std::string(hub::trim(token));
}

void find_token(const std::optional<fs::path>& home, HubSettings& settings) {
  if (environment_variable("HF_OIDC_RESOURCE"))
    log::warn("HF_OIDC_RESOURCE is set, but peftrun exchanges no OIDC tokens; give it a token in HF_TOKEN");
  auto file = path_variable("HF_TOKEN_PATH");
  if (!file && home) file = *home / "token";

  std::string source = first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  std::string token = cleaned(environment_variable(source.c_str()).value_or(""));
  if (token.empty() && file) {
    source = file->string();
    token = cleaned(read_token_file(*file));
  }
  if (token.empty()) return;
  settings.token_source = source;
  if (std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    settings.token = token;
  } else {
    log::warn("the token in {} holds a space or a character that no token has; going on without it", source);
  }
}

}  // namespace

HubSettings HubSettings::from_environment() {
  HubSettings settings;
  const auto home = hugging_face_home();
  if (home) settings.cache = *home / "hub";
  settings.cache =
      path_variable(first_set({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"})).value_or(settings.cache);
  settings.uses_symlinks = !flag_variable("HF_HUB_DISABLE_SYMLINKS");
  settings.warns_of_no_symlinks = !flag_variable("HF_HUB_DISABLE_SYMLINKS_WARNING");
  settings.shows_progress = !flag_variable("HF_HUB_DISABLE_PROGRESS_BARS");

  if (const char* name = first_set({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); flag_variable(name))
    settings.offline_by = name;
  settings.datasets_offline_by = settings.offline_by;
  if (settings.offline_by.empty() && flag_variable("HF_DATASETS_OFFLINE"))
    settings.datasets_offline_by = "HF_DATASETS_OFFLINE";

  settings.endpoint = environment_variable("HF_ENDPOINT").value_or(settings.endpoint);
  settings.timeout_seconds = seconds_variable("HF_HUB_DOWNLOAD_TIMEOUT").value_or(settings.timeout_seconds);
  settings.etag_timeout_seconds = seconds_variable("HF_HUB_ETAG_TIMEOUT");
  if (settings.offline_by.empty() && !flag_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
    find_token(home, settings);
  settings.ca_bundle = path_variable(first_set({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}))
                           .value_or(fs::path());
  settings.ca_folder = path_variable("SSL_CERT_DIR").value_or(fs::path());
  return settings;
}

}  // namespace peftrun
