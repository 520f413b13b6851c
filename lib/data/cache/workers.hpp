#pragma once

#include <functional>
#include <string>
#include <vector>

namespace peftrun {

// The ranks that load the data between them. All must make the same calls. This base is a rank alone.
class Workers {
 public:
  virtual ~Workers() = default;

  virtual int rank() const { return 0; }
  virtual int size() const { return 1; }
  // The rank that downloads and writes for this one's host.
  virtual int leader() const { return 0; }

  // Every rank's message, by rank.
  virtual std::vector<std::string> exchange(const std::string& message) { return {message}; }

  // Runs work that does not communicate. If it throws on any rank, this throws on all.
  virtual void together(const std::function<void()>& work) { work(); }

  bool is_leader() const { return rank() == leader(); }
};

}  // namespace peftrun
