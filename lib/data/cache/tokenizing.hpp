#pragma once

#include <functional>
#include <string_view>

#include "data/cache/workers.hpp"
#include "data/sources/source.hpp"

namespace peftrun {

// Tokenizes the source's rows, row i on rank i % size, with `threads` threads on each. On the hosts' leaders,
// `take` gets all the TokenRecords in order, in runs of a bounded size; it must not throw. Neither the
// records nor the first error depend on the ranks or the threads.
void tokenize_source(const Source& source, Workers& workers, int threads,
                     const std::function<void(std::string_view)>& take);

}  // namespace peftrun
