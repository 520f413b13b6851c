#include "formats/pickle.hpp"

#include <utility>

#include "core/units.hpp"
#include "formats/byte_cursor.hpp"

namespace peftrun {
namespace {

using Kind = PickleValue::Kind;
using Values = std::vector<PickleValue*>;

// A tensor takes about 200 bytes, 20 values and 10 memo entries, so these leave room for 200,000 tensors.
constexpr int64_t kMaxBytes = 64 * kMiB;
constexpr size_t kMaxValues = 4'000'000;
constexpr size_t kMaxMemo = 2'000'000;
constexpr size_t kMaxStack = 500'000;
constexpr size_t kMaxDepth = 100;
constexpr size_t kMaxTextBytes = 4096;

constexpr std::string_view kOrderedDict = "collections.OrderedDict";

// Named as in Python's pickletools.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

// Python's stack machine, less all that runs code. Nothing here recurses.
class Machine {
 public:
  Machine(const InputFile& file, int64_t begin, int64_t limit, const Pickle::GlobalFilter& is_allowed,
          std::deque<PickleValue>& values)
      : file_(file), input_(file, begin, limit), is_allowed_(is_allowed), values_(values) {}

  const PickleValue* run() {
    const int64_t begin = input_.position();
    for (Opcode opcode = next_opcode(); opcode != Opcode::kStop; opcode = next_opcode()) {
      step(opcode);
      limit(input_.position() - begin, kMaxBytes, "bytes");
      limit(values_.size(), kMaxValues, "values");
      limit(stack_.size(), kMaxStack, "values on its stack");
      limit(marks_.size(), kMaxDepth, "levels of nesting");
    }
    if (stack_.size() != 1 || !marks_.empty()) malformed("it does not end with one value");
    return stack_.back();
  }

  int64_t position() const { return input_.position(); }

 private:
  Opcode next_opcode() { return static_cast<Opcode>(input_.number(1)); }

  void step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::kProto: return check_protocol(input_.number(1));
      case Opcode::kFrame: return input_.skip(8);  // Only a hint for buffering.
      case Opcode::kMark: return marks_.push_back(stack_.size());

      case Opcode::kNone: return push({});
      case Opcode::kNewFalse: return push_integer(0);
      case Opcode::kNewTrue: return push_integer(1);
      case Opcode::kBinInt1: return push_integer(input_.number(1));
      case Opcode::kBinInt2: return push_integer(input_.number(2));
      case Opcode::kBinInt: return push_signed(4);
      case Opcode::kLong1: return push_signed(input_.number(1));
      case Opcode::kBinFloat: return push_opaque(8);
      case Opcode::kShortBinBytes: return push_opaque(input_.number(1));
      case Opcode::kBinBytes: return push_opaque(input_.number(4));
      case Opcode::kShortBinUnicode: return push_text(input_.number(1));
      case Opcode::kBinUnicode: return push_text(input_.number(4));

      case Opcode::kEmptyTuple:
      case Opcode::kEmptyList: return push({.kind = Kind::kSequence});
      case Opcode::kTuple1: return push({.kind = Kind::kSequence, .items = pop(1)});
      case Opcode::kTuple2: return push({.kind = Kind::kSequence, .items = pop(2)});
      case Opcode::kTuple3: return push({.kind = Kind::kSequence, .items = pop(3)});
      case Opcode::kTuple: return push({.kind = Kind::kSequence, .items = pop_to_mark()});
      case Opcode::kAppend: return extend(Kind::kSequence, pop(1));
      case Opcode::kAppends: return extend(Kind::kSequence, pop_to_mark());
      case Opcode::kEmptyDict: return push({.kind = Kind::kDict});
      case Opcode::kSetItem: return extend(Kind::kDict, pop(2));
      case Opcode::kSetItems: return extend(Kind::kDict, pop_to_mark());

      case Opcode::kBinPut: return remember(input_.number(1));
      case Opcode::kLongBinPut: return remember(input_.number(4));
      case Opcode::kMemoize: return remember(memo_.size());
      case Opcode::kBinGet: return recall(input_.number(1));
      case Opcode::kLongBinGet: return recall(input_.number(4));

      case Opcode::kGlobal: return push_global_from_input();
      case Opcode::kStackGlobal: return push_global_from_stack();
      case Opcode::kReduce: return push_call();
      case Opcode::kBuild: return drop_attributes();
      case Opcode::kBinPersId: return push({.kind = Kind::kPersistent, .items = pop(1)});
      default: malformed(fmt::format("0x{:02x} is no instruction for plain data", static_cast<int>(opcode)));
    }
    // clang-format on
  }

  [[noreturn]] void malformed(std::string_view fault) const {
    throw damaged_file(file_, fmt::format("its pickle is invalid before byte {}: {}", position(), fault));
  }

  void limit(uint64_t amount, uint64_t most, std::string_view what) const {
    if (amount <= most) return;
    throw InputError("{}: its pickle has more than {} {}; download it again, or convert it to safetensors",
                     file_.path().string(), most, what);
  }

  void check_protocol(uint64_t protocol) const {
    if (protocol < 2 || protocol > 5) malformed(fmt::format("its protocol is {}, not 2 to 5", protocol));
  }

  void require(size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count) malformed("an operand is missing");
  }

  PickleValue& top() const {
    require(1);
    return *stack_.back();
  }

  Values pop(size_t count) {
    require(count);
    Values popped(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }

  Values pop_to_mark() {
    if (marks_.empty()) malformed("a mark is missing");
    Values popped = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return popped;
  }

  void push(PickleValue value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_integer(uint64_t bits) { push({.kind = Kind::kInteger, .integer = static_cast<int64_t>(bits)}); }

  void push_opaque(uint64_t bytes) {
    input_.skip(bytes);
    push({.kind = Kind::kOpaque});
  }

  void push_signed(uint64_t bytes) {
    if (bytes > 8) return push_opaque(bytes);
    const uint64_t sign = bytes == 0 ? 0 : uint64_t{1} << (8 * bytes - 1);
    push_integer((input_.number(bytes) ^ sign) - sign);
  }

  void push_text(uint64_t bytes) {
    limit(bytes, kMaxTextBytes, "bytes in one string");
    push({.kind = Kind::kText, .text = std::string(input_.bytes(bytes))});
  }

  void extend(Kind kind, const Values& items) {
    PickleValue& container = top();
    if (container.kind != kind) malformed("items are added to what cannot hold them");
    if (kind == Kind::kDict && items.size() % 2 != 0) malformed("a key has no value");
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  void remember(uint64_t key) {
    limit(key + 1, kMaxMemo, "memo entries");
    if (key >= memo_.size()) memo_.resize(key + 1);
    memo_[key] = &top();
  }

  void recall(uint64_t key) {
    if (key >= memo_.size() || memo_[key] == nullptr)
      malformed(fmt::format("there is no memo entry {}", key));
    stack_.push_back(memo_[key]);
  }

  std::string read_line() {
    std::string line;
    for (char letter = 0; (letter = input_.bytes(1).front()) != '\n';) {
      line += letter;
      limit(line.size(), kMaxTextBytes, "bytes in one name");
    }
    return line;
  }

  void push_global_from_input() {
    const std::string module = read_line();
    push_global(module, read_line());
  }

  void push_global_from_stack() {
    const Values parts = pop(2);
    if (parts[0]->kind != Kind::kText || parts[1]->kind != Kind::kText) malformed("a global has no name");
    push_global(parts[0]->text, parts[1]->text);
  }

  void push_global(std::string_view module, std::string_view member) {
    std::string name = fmt::format("{}.{}", module, member);
    if (name != kOrderedDict && !is_allowed_(name)) {
      throw InputError(
          "{}: its pickle names '{}', but peftrun reads only plain tensors and runs no code; if you trust "
          "the file, load it in Python and save its state_dict as safetensors",
          file_.path().string(), name);
    }
    push({.kind = Kind::kGlobal, .text = std::move(name)});
  }

  void push_call() {
    const Values call = pop(2);
    if (call[0]->kind != Kind::kGlobal || call[1]->kind != Kind::kSequence) malformed("a call is incomplete");
    if (call[0]->text != kOrderedDict)
      return push({.kind = Kind::kCall, .text = call[0]->text, .items = {call[1]}});
    if (!call[1]->items.empty()) malformed("an OrderedDict has arguments");
    push({.kind = Kind::kDict});
  }

  // A state_dict has the attribute _metadata, which holds the versions of its modules.
  void drop_attributes() {
    pop(1);
    if (top().kind != Kind::kDict) malformed("attributes are set on what is not a dict");
  }

  const InputFile& file_;
  ByteCursor input_;
  const Pickle::GlobalFilter& is_allowed_;
  std::deque<PickleValue>& values_;
  Values stack_;
  std::vector<size_t> marks_;  // Heights of the stack.
  Values memo_;                // Python numbers its entries in order.
};

}  // namespace

Pickle::Pickle(const InputFile& file, int64_t begin, int64_t limit, const GlobalFilter& is_allowed) {
  Machine machine(file, begin, limit, is_allowed, values_);
  root_ = machine.run();
  end_ = machine.position();
}

}  // namespace peftrun
