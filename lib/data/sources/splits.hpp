#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "data/sources/dataset_card.hpp"

// How a data set's files, in a folder or on the hub, divide into subsets and splits. The conventions are the
// hub's. Files are paths within the data set, in order. Errors are InputError, and start with `subject`.
namespace peftrun {

using Splits = std::map<std::string, std::vector<std::string>>;  // Each has at least one file.

// An empty `name` means the default one.
const CardSubset& choose_subset(std::span<const CardSubset> card, const std::string& name,
                                const std::string& subject);

// An empty `subset` means the default one. Without a card, a subset is a top folder.
Splits find_splits(const std::vector<std::string>& files, std::span<const CardSubset> card,
                   const std::string& subset, const std::string& subject);

// The files that match the user's patterns, in the patterns' order.
std::vector<std::string> match_files(const std::vector<std::string>& files,
                                     const std::vector<std::string>& patterns, const std::string& subject);

// An empty `name` means train, or for evaluation validation and then test, or else the only split.
const Splits::value_type& choose_split(const Splits& splits, const std::string& name, bool for_evaluation,
                                       const std::string& subject);

// Whether it is a README, a licence or the like, which nobody expects to be read.
bool is_metadata(const std::string& file);

// "a, b, c and 7 more".
std::string list_some(std::span<const std::string> names);

}  // namespace peftrun
