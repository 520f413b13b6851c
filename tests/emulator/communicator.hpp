#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace emulator {

using Bytes = std::vector<std::byte>;

// The processes of one NCCL communicator, which meet in shared memory on one host.
class Communicator {
 public:
  // Returns once all have joined.
  Communicator(const char* id, int size, int rank);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  int size() const { return size_; }
  int rank() const { return rank_; }

  // Waits for every rank's next call, and fails unless all are described alike.
  void agree(const std::string& call);
  // Says that this rank makes no more calls, so that a peer which makes one fails.
  void leave();
  // Every rank's bytes, by rank. Their lengths may differ.
  std::vector<Bytes> exchange(std::span<const std::byte> mine);

 private:
  struct Mailbox;
  struct Letter;

  // A round is one letter from each rank. A rank can be a round ahead of another, so it has two in turn.
  Letter& next_letter();
  void post();
  const Letter& letter_from(int rank) const;

  int size_;
  int rank_;
  Mailbox* mailboxes_ = nullptr;
  uint64_t round_ = 0;
  uint64_t calls_ = 0;
};

}  // namespace emulator
