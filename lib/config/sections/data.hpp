#pragma once

#include "config/values/sources.hpp"

namespace peftrun {

struct DataConfig {
  std::vector<DataSource> train;
  EvalData eval;
  RowFormat format{};
  Columns columns;
  std::vector<std::string> ignore;  // Fields of a row that are left unread; "*" stands for all others.
  TrainOn train_on{};
  Reasoning reasoning{};
  bool empty_system{};
  std::optional<int64_t> max_length;
  TooLong too_long{};
  bool drop_duplicates{};
  bool shuffle{};
};

}  // namespace peftrun
