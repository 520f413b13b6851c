#include "emulator/ptx/parser.hpp"

#include <algorithm>
#include <utility>

#include "emulator/ptx/address.hpp"
#include "emulator/ptx/labels.hpp"
#include "emulator/ptx/symbols.hpp"

namespace emulator::ptx {
namespace {

// A device function's `ret` is a branch to this label, which no PTX can spell.
constexpr std::string_view kReturnLabel = "<return>";

class Parser {
 public:
  Parser(Lexer body, Source& source, Variables& variables)
      : lexer_(body), source_(source), symbols_(source, variables, program_) {}

  Program parse(const Signature& signature) && {
    uint32_t end = 0;
    for (const Declaration& parameter : signature.parameters) {
      symbols_.bind(parameter.name, {start_of(Window::kParameters) + parameter.place_after(end)});
    }
    parse_block(nullptr);
    begin_statement("exit");
    return std::move(program_);
  }

 private:
  using Guard = std::optional<Operand>;

  uint32_t next_statement() const { return program_.statements.size(); }

  // Returns its index.
  uint32_t begin_statement(std::string_view mnemonic, const Guard& guard = {}) {
    if (guard) program_.operands.push_back(*guard);
    Statement& statement = program_.statements.emplace_back();
    statement.mnemonic = mnemonic;
    statement.first_operand = program_.operands.size();
    statement.guarded = guard.has_value();
    return next_statement() - 1;
  }

  void add_operand(Symbol symbol, uint8_t group, bool negated = false) {
    Operand& operand = program_.operands.emplace_back(symbols_.operand_for(symbol));
    operand.group = group;
    operand.negated = negated;
    ++program_.statements.back().operand_count;
  }

  Symbol known_symbol(std::string_view name) {
    if (const std::optional<Symbol> symbol = symbols_.find(name)) return *symbol;
    throw Fault(std::string("the PTX does not declare '").append(name) + "'");
  }

  // From after the opening brace. A function's body has no `outer` block.
  void parse_block(Labels* outer) {
    const Symbols::Mark mark = symbols_.mark();
    Labels labels;
    for (;;) {
      const Lexer start = lexer_;
      const std::string_view word = lexer_.next();
      if (word == "}") break;
      if (word == "{") {
        parse_block(&labels);
      } else if (word[0] == '.') {
        lexer_ = start;
        parse_directive();
      } else if (word == "@") {
        const bool negated = lexer_.accept('!');
        Operand guard = symbols_.operand_for(known_symbol(lexer_.next()));
        guard.negated = negated;
        parse_statement(lexer_.next(), guard, labels);
      } else if (lexer_.accept(':')) {
        labels.define(word, next_statement());
        if (lexer_.peek() == ".branchtargets") branch_tables_.insert_or_assign(word, lexer_);
      } else if (word != ";") {
        parse_statement(word, {}, labels);
      }
    }
    if (outer == nullptr) labels.define(kReturnLabel, next_statement());
    labels.resolve(program_, outer);
    symbols_.forget_since(mark);
  }

  void parse_directive() {
    const std::string_view word = lexer_.peek();
    if (word.starts_with(".reg")) {
      std::string_view last = lexer_.next();
      while (lexer_.peek()[0] == '.') last = lexer_.next();
      const Type type = parse_type(last.substr(last.rfind('.') + 1));
      do {
        const std::string_view name = lexer_.next();
        const uint32_t count = lexer_.accept('<') ? lexer_.integer() : 0;
        lexer_.accept('>');
        symbols_.declare_registers(name, count, type);
      } while (lexer_.accept(','));
    } else if (word == ".shared" || word == ".local" || word == ".param") {
      symbols_.declare_variable(read_declaration(lexer_));
    } else {
      lexer_.next();
      lexer_.skip_past_any(word == ".loc" ? "\n" : ";");
    }
  }

  void parse_statement(std::string_view mnemonic, const Guard& guard, Labels& labels) {
    const std::string_view opcode = mnemonic.substr(0, mnemonic.find('.'));
    if (opcode == "bra") {
      labels.add_branch(begin_statement(mnemonic, guard), lexer_.next());
    } else if (opcode == "ret" && !callers_.empty()) {
      labels.add_branch(begin_statement("bra", guard), kReturnLabel);
    } else if (opcode == "call" || opcode == "brx") {
      // Either becomes many statements, which the lanes that fail the guard jump over.
      Guard opposite = guard;
      if (guard) opposite->negated = !guard->negated;
      const uint32_t jump = guard ? begin_statement("bra", opposite) : 0;
      opcode == "call" ? parse_call() : parse_indexed_branch(labels);
      if (guard) program_.statements[jump].target = next_statement();
    } else {
      parse_operands(program_.statements[begin_statement(mnemonic, guard)]);
    }
  }

  void parse_operands(Statement& statement) {
    const bool is_float32 = statement.mnemonic.ends_with("f32");
    uint8_t group = 0;
    int depth = 0;
    for (std::string_view word = lexer_.next(); word != ";"; word = lexer_.next()) {
      if (word == "," || word == "|") {
        if (depth == 0 && word == ",") ++group;
      } else if (word == "{" || word == "[") {
        ++depth;
      } else if (word == "}" || word == "]") {
        --depth;
      } else if (word == "-" || is_digit(word[0])) {
        const bool negative = word == "-";
        add_operand({literal_bits(negative ? lexer_.next() : word, negative, is_float32)}, group);
      } else {
        const bool negated = word == "!";
        if (negated) word = lexer_.next();
        std::optional<Symbol> symbol = symbols_.find(word);
        const int64_t offset = lexer_.accept('+') ? lexer_.integer() : 0;
        if (!symbol) {
          statement.lacking = word;
          continue;
        }
        const bool in_brackets = depth > 0;
        if (!in_brackets) symbol->value += offset;  // `mov.u64 %rd1, table+8`
        add_operand(*symbol, group, negated);
        if (in_brackets) program_.operands.back().offset = offset;
      }
    }
  }

  // `brx.idx index, table` becomes a comparison and a branch for each of the table's labels.
  void parse_indexed_branch(Labels& labels) {
    const Symbol index = known_symbol(lexer_.next());
    lexer_.expect(',');
    const auto found = branch_tables_.find(lexer_.next());
    if (found == branch_tables_.end()) throw Fault("the PTX uses a table of labels before it defines it");
    Lexer table = found->second;
    table.next();
    const Symbol matches = symbols_.new_predicate();
    uint64_t position = 0;
    do {
      begin_statement("setp.eq.u32");
      add_operand(matches, 0);
      add_operand(index, 1);
      add_operand({position++}, 2);
      labels.add_branch(begin_statement("bra", symbols_.operand_for(matches)), table.next());
    } while (table.accept(','));
    begin_statement("trap");
  }

  void parse_arguments(std::vector<Symbol>& arguments) {
    if (!lexer_.accept('(')) return;
    while (!lexer_.accept(')')) {
      arguments.push_back(known_symbol(lexer_.next()));
      lexer_.accept(',');
    }
  }

  // `call (results), name, (arguments);`
  void parse_call() {
    std::vector<Symbol> arguments;
    parse_arguments(arguments);
    lexer_.accept(',');
    const std::string_view name = lexer_.next();
    lexer_.accept(',');
    parse_arguments(arguments);
    lexer_.skip_past_any(";");
    if (name == "vprintf" || name == "__assertfail") {  // The driver's functions run as instructions.
      begin_statement(name);
      for (const Symbol& argument : arguments) add_operand(argument, 1);
    } else if (!inline_call(name, arguments)) {
      program_.statements[begin_statement("call")].lacking = name;
    }
  }

  // The callee's parameters become other names for the caller's. Fails for recursion, for a call through a
  // pointer or to another module, and for arguments in registers.
  bool inline_call(std::string_view name, const std::vector<Symbol>& arguments) {
    std::optional<Lexer> callee = source_.function(name);
    if (!callee || std::ranges::find(callers_, name) != callers_.end()) return false;
    const std::vector<Declaration> parameters = read_signature(*callee).parameters;
    if (parameters.size() != arguments.size() || std::ranges::any_of(arguments, &Symbol::is_register)) {
      return false;
    }
    const Symbols::Mark mark = symbols_.mark();
    for (size_t i = 0; i < parameters.size(); ++i) symbols_.bind(parameters[i].name, arguments[i]);
    const Lexer after_call = std::exchange(lexer_, *callee);
    callers_.push_back(name);
    parse_block(nullptr);
    callers_.pop_back();
    lexer_ = after_call;
    symbols_.forget_since(mark);
    return true;
  }

  Lexer lexer_;
  Source& source_;
  Program program_;
  Symbols symbols_;
  std::vector<std::string_view> callers_;  // The device functions that are being inlined
  std::unordered_map<std::string_view, Lexer> branch_tables_;
};

}  // namespace

Program parse_kernel(const Signature& signature, Lexer body, Source& source, Variables& variables) {
  Program program = Parser(body, source, variables).parse(signature);
  assign_rows(program);
  return program;
}

}  // namespace emulator::ptx
