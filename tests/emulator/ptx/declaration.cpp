#include "emulator/ptx/declaration.hpp"

#include "emulator/ptx/module.hpp"

namespace emulator::ptx {
namespace {

void read_parameters(Lexer& lexer, std::vector<Declaration>& parameters) {
  if (!lexer.accept('(')) return;
  while (!lexer.accept(')')) {
    parameters.push_back(read_declaration(lexer));
    lexer.accept(',');
  }
}

}  // namespace

uint32_t Declaration::place_after(uint32_t& end) const {
  const uint32_t offset = (end + alignment - 1) / alignment * alignment;
  end = offset + bytes;
  return offset;
}

Declaration read_declaration(Lexer& lexer) {
  Declaration declaration;
  declaration.space = lexer.next();
  uint32_t count = 1;
  bool describes_pointee = false;  // `.u64 .ptr .align 1 p` is itself aligned to 8 bytes.
  std::string_view word = lexer.next();
  for (; word[0] == '.'; word = lexer.next()) {
    if (word == ".align") {
      const auto alignment = static_cast<uint32_t>(lexer.integer());
      if (!describes_pointee) declaration.alignment = alignment;
    } else if (word.starts_with(".ptr")) {
      describes_pointee = true;
    } else if (word == ".v2" || word == ".v4") {
      count = word[2] - '0';
    } else if (const Type type = parse_type(word.substr(1))) {
      declaration.element = type;
    }
  }
  declaration.name = word;
  declaration.bytes = count * declaration.element.bytes();
  if (declaration.bytes == 0) {
    throw Fault(std::string("the type of the PTX variable '").append(word) + "' is not implemented");
  }
  if (declaration.alignment == 0) declaration.alignment = declaration.bytes;
  while (lexer.accept('[')) {
    declaration.bytes *= lexer.peek() == "]" ? 0 : lexer.integer();
    lexer.expect(']');
  }
  return declaration;
}

Signature read_signature(Lexer& lexer) {
  Signature signature;
  read_parameters(lexer, signature.parameters);
  lexer.next();  // The name
  read_parameters(lexer, signature.parameters);
  while (!lexer.accept('{')) {
    const std::string_view word = lexer.next();
    if (word != ".maxntid" && word != ".reqntid") continue;
    signature.max_threads = lexer.integer();
    while (lexer.accept(',')) signature.max_threads *= lexer.integer();
  }
  return signature;
}

}  // namespace emulator::ptx
