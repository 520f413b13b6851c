#include "emulator/communicator.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

#include "emulator/fail.hpp"

namespace emulator {

struct Communicator::Letter {
  static constexpr size_t kCapacity = size_t{1} << 20U;

  size_t message_bytes;  // Of which this letter holds a part.
  std::array<std::byte, kCapacity> part;

  const char* text() const { return reinterpret_cast<const char*>(part.data()); }
  void set_text(const std::string& text) { std::memcpy(part.data(), text.c_str(), text.size() + 1); }
};

struct Communicator::Mailbox {
  std::atomic<uint64_t> round;
  std::array<Letter, 2> letters;
};

Communicator::Communicator(const char* id, int size, int rank) : size_(size), rank_(rank) {
  const size_t bytes = size * sizeof(Mailbox);
  const int file = ::shm_open(id, O_RDWR | O_CREAT, S_IRUSR | S_IWUSR);
  void* shared = file < 0 || ::ftruncate(file, static_cast<off_t>(bytes)) != 0
                     ? MAP_FAILED
                     : ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (shared == MAP_FAILED) fail("cannot share memory as {}: {}", id, std::strerror(errno));
  ::close(file);
  mailboxes_ = static_cast<Mailbox*>(shared);
  agree("ncclCommInitRank of " + std::to_string(size) + " ranks");
  ::shm_unlink(id);
}

Communicator::~Communicator() { ::munmap(mailboxes_, size_ * sizeof(Mailbox)); }

Communicator::Letter& Communicator::next_letter() { return mailboxes_[rank_].letters[(round_ + 1) % 2]; }

void Communicator::post() { mailboxes_[rank_].round = ++round_; }

const Communicator::Letter& Communicator::letter_from(int rank) const {
  while (mailboxes_[rank].round < round_) std::this_thread::sleep_for(std::chrono::microseconds(50));
  return mailboxes_[rank].letters[round_ % 2];
}

void Communicator::agree(const std::string& call) {
  next_letter().set_text(call);
  post();
  for (int other = 0; other < size_; ++other) {
    const char* theirs = letter_from(other).text();
    if (call != theirs)
      fail("mismatched collective {}: rank {} calls {}, and rank {} {}", calls_, rank_, call, other, theirs);
  }
  ++calls_;
}

void Communicator::leave() {
  next_letter().set_text("ncclCommDestroy");
  post();
}

std::vector<Bytes> Communicator::exchange(std::span<const std::byte> mine) {
  std::vector<Bytes> all(size_);
  size_t longest = 1;
  for (size_t sent = 0; sent < longest; sent += Letter::kCapacity) {
    const auto part_bytes = [&](size_t total) {
      return std::min(total - std::min(total, sent), Letter::kCapacity);
    };
    Letter& outgoing = next_letter();
    outgoing.message_bytes = mine.size();
    std::copy_n(mine.data() + std::min(sent, mine.size()), part_bytes(mine.size()), outgoing.part.data());
    post();
    for (int other = 0; other < size_; ++other) {
      const Letter& letter = letter_from(other);
      longest = std::max(longest, letter.message_bytes);
      all[other].insert(all[other].end(), letter.part.data(),
                        letter.part.data() + part_bytes(letter.message_bytes));
    }
  }
  return all;
}

}  // namespace emulator
