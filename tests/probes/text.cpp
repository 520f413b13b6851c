// Usage: probe_text FOLDER [MODEL_FOLDER [EDITS OUTPUT_FOLDER]]
// Prints the tokenizer's size, bos and eos as a line of JSON, then answers each line of JSON on stdin:
//   {"text": ..., "add_special_tokens": ...}  with ids, offsets and both decodings of the ids;
//   {"ids": [...]}                            with both decodings.
// EDITS is JSON with add_tokens, bos_token, eos_token and pad_token. The edited files are written to
// OUTPUT_FOLDER, and the first line has new_ids too.

#include <iostream>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"
#include "text/tokenizer/tokenizer_edits.hpp"

namespace peftrun {
namespace {

Json id_or_null(std::optional<int32_t> id) { return id ? Json(*id) : Json(); }

Json answer(const Tokenizer& tokenizer, const Json& request) {
  Json reply;
  Encoding encoding;
  if (request.contains("text")) {
    encoding = tokenizer.encode(request.at("text").get<std::string>(), request.at("add_special_tokens"));
    reply["ids"] = encoding.ids;
    Json& offsets = reply["offsets"] = Json::array();
    for (const Span span : encoding.offsets) offsets.push_back({span.begin, span.end});
  } else {
    request.at("ids").get_to(encoding.ids);
  }
  reply["text"] = tokenizer.decode(encoding.ids, false);
  reply["plain_text"] = tokenizer.decode(encoding.ids, true);
  return reply;
}

void serve(const Tokenizer& tokenizer, Json summary = {}) {
  summary["size"] = tokenizer.size();
  summary["bos"] = id_or_null(tokenizer.bos_id());
  summary["eos"] = id_or_null(tokenizer.eos_id());
  std::cout << summary << '\n';
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << answer(tokenizer, parse_json(line, "stdin")).dump() << '\n';
  }
}

void serve_edited(const fs::path& folder, const fs::path& model_folder, const Json& request,
                  const fs::path& output) {
  TokenizerEdits edits{.add_tokens = request.value("add_tokens", std::vector<std::string>())};
  if (request.contains("bos_token")) edits.bos_token = request.at("bos_token").get<std::string>();
  if (request.contains("eos_token")) edits.eos_token = request.at("eos_token").get<std::string>();
  if (request.contains("pad_token")) edits.pad_token = request.at("pad_token").get<std::string>();
  const EditedTokenizer edited = load_edited_tokenizer(folder, model_folder, edits);
  fs::create_directories(output);
  for (const auto& [name, content] : edited.files) StagedFile(output / name, content).commit();
  serve(edited.tokenizer, {{"new_ids", edited.new_ids}});
}

}  // namespace
}  // namespace peftrun

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  std::cin.tie(nullptr);
  try {
    if (argc == 2 || argc == 3) {
      peftrun::serve(peftrun::Tokenizer::load(argv[1], argv[argc - 1]));
    } else if (argc == 5) {
      peftrun::serve_edited(argv[1], argv[2], peftrun::parse_json(argv[3], "EDITS"), argv[4]);
    } else {
      throw peftrun::InputError("usage: probe_text FOLDER [MODEL_FOLDER [EDITS OUTPUT_FOLDER]]");
    }
    return 0;
  } catch (const peftrun::Error& error) {
    std::cerr << error.what() << '\n';
    return static_cast<int>(error.code());
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
