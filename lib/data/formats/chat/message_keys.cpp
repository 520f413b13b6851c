#include "data/formats/chat/message_keys.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

namespace peftrun {

bool is_ignored_by_name(const EncodingRules& rules, std::string_view name) {
  return std::ranges::count(rules.ignore, name) > 0;
}

bool is_ignored(const EncodingRules& rules, std::string_view name) {
  return is_ignored_by_name(rules, name) || is_ignored_by_name(rules, "*");
}

bool is_metadata_key(std::string_view key) {
  // Those of chat APIs and their logs, of WildChat, and of torchtune's and Mistral's messages.
  constexpr std::array kKeys{"id",
                             "uuid",
                             "index",
                             "idx",
                             "turn",
                             "type",
                             "name",
                             "from",
                             "author",
                             "source",
                             "model",
                             "provider",
                             "time",
                             "date",
                             "timestamp",
                             "created",
                             "language",
                             "lang",
                             "meta",
                             "metadata",
                             "status",
                             "usage",
                             "finish_reason",
                             "stop_reason",
                             "logprobs",
                             "annotations",
                             "cache_control",
                             "signature",
                             "temperature",
                             "top_p",
                             "system_fingerprint",
                             "token_count",
                             "token_counter",
                             "country",
                             "state",
                             "hashed_ip",
                             "header",
                             "redacted",
                             "toxic",
                             "turn_identifier",
                             "eot",
                             "ipython",
                             "prefix"};
  return std::ranges::count(kKeys, key) > 0 || key.ends_with("_id") || key.ends_with("_at");
}

bool is_media_name(std::string_view name) {
  constexpr std::array kKinds{"image", "img", "audio", "video", "file", "attachment"};
  constexpr std::array kEndings{"",       "s",     "_url", "_urls", "_path",
                                "_paths", "_file", "_id",  "_data", "_base64"};
  if (name.starts_with("input_")) name.remove_prefix(std::string_view("input_").size());
  return name == "inline_data" || std::ranges::any_of(kKinds, [&](std::string_view kind) {
           return name.starts_with(kind) && std::ranges::count(kEndings, name.substr(kind.size())) > 0;
         });
}

bool is_blank(const OrderedJson& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

}  // namespace peftrun
