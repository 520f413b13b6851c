#pragma once

#include "config/dialects/keys.hpp"

namespace peftrun::config {

// The sources, as data.train lists them, that the arguments of `datasets.load_dataset` stand for: `path`,
// `name`, `data_dir`, `data_files`, `split` and `revision`, or the handbook's `id` and `config`.
// Each also gets the members of `extra`.
OrderedJson dataset_sources(Keys& entry, const OrderedJson& extra);

// A subset called "default" is the one that is read anyway, and local folders lack the name.
OrderedJson make_source(const std::string& path, const std::string& subset, const std::string& split);

// data.eval's value for a share or a count of the training rows. Null for none.
OrderedJson held_out(const Entry& size);

}  // namespace peftrun::config
