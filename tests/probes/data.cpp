// Usage: probe_data CONFIG [KEY=VALUE...]
// Loads the config's data with the tokenizer in the folder model.path, and prints each example's text as
// {"train": [...], "eval": [...]}.
// Usage: probe_data --rows FILE
// Prints the file's rows as its reader gives them, one on each line.
#include <nlohmann/json.hpp>

#include "config/load.hpp"
#include "config/sections/model.hpp"
#include "core/error.hpp"
#include "data/load.hpp"
#include "data/readers/data_file.hpp"
#include "run_probe.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {
namespace {

void probe(const std::vector<std::string>& words) {
  if (words.size() == 2 && words[0] == "--rows") {
    const auto rows = DataFile(words[1], {}, RowFormat::kAuto).open();
    while (const std::optional<RawRow> row = rows->next()) fmt::print("{}\n", row->json);
    return;
  }
  if (words.empty()) throw InputError("usage: probe_data CONFIG [KEY=VALUE...]");
  const Config config = load_config(words[0], std::span(words).subspan(1));
  const Tokenizer tokenizer = Tokenizer::load(config.model->path);
  const Datasets data =
      load_datasets(DataRequest::of(config), {&tokenizer}, {.vocabulary = tokenizer.size()}, Purpose::kTrain);
  const auto texts = [&](const Dataset& dataset) {
    Json list = Json::array();
    for (int64_t i = 0; i < dataset.size(); ++i)
      list.push_back(tokenizer.decode(dataset[i].input_ids, /*skip_special_tokens=*/true));
    return list;
  };
  fmt::print("{}\n", Json{{"train", texts(data.train)}, {"eval", texts(data.eval)}}.dump());
}

}  // namespace
}  // namespace peftrun

int main(int argc, char** argv) { return peftrun::run_probe(peftrun::probe, argc, argv); }
