#pragma once

namespace peftrun {

// Runs this process's command line on so many ranks of this host, and ends as a lone rank would: with the
// job's exit code, or by the signal that ended it. Signals go on to the ranks. A second Ctrl-C kills them.
[[noreturn]] void supervise_ranks(int ranks);

}  // namespace peftrun
