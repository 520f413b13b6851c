#include "text/tokenizer/steps/decoder.hpp"

#include <charconv>
#include <optional>
#include <utility>

#include "core/strings.hpp"
#include "text/tokenizer/steps/byte_alphabet.hpp"
#include "text/tokenizer/steps/growth.hpp"
#include "text/tokenizer/steps/metaspace.hpp"
#include "text/tokenizer/steps/pattern.hpp"
#include "text/unicode.hpp"

namespace peftrun::text {
namespace {

using Tokens = Decoder::Tokens;

// An added token may hold characters outside the byte alphabet, and then stands for itself.
std::string bytes_of(const std::string& token) {
  std::string bytes;
  for (size_t position = 0; position < token.size();) {
    const auto [code, size] = character_at(token, position);
    const std::optional<char> byte = byte_of_character(code);
    if (!byte) return token;
    bytes += *byte;
    position += size;
  }
  return bytes;
}

void byte_level(Tokens& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += bytes_of(token);
  tokens = {repair_utf8(bytes)};
}

// The byte of a token such as <0x0A>.
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

// A run of byte tokens becomes its text or, if any of it is invalid, one U+FFFD a byte.
void byte_fallback(Tokens& tokens) {
  Tokens result;
  std::string run;
  const auto end_run = [&] {
    if (find_invalid_utf8(run)) {
      result.insert(result.end(), run.size(), std::string(kReplacementCharacter));
    } else if (!run.empty()) {
      result.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = fallback_byte(token)) {
      run += *byte;
    } else {
      end_run();
      result.push_back(std::move(token));
    }
  }
  end_run();
  tokens = std::move(result);
}

size_t total_bytes(const Tokens& tokens) {
  size_t bytes = 0;
  for (const std::string& token : tokens) bytes += token.size();
  return bytes;
}

void fuse(Tokens& tokens) { tokens = {join(tokens, "")}; }

std::string replaced(std::string_view token, const Pattern& pattern, std::string_view content) {
  std::string result;
  size_t position = 0;
  for (const Span match : pattern(token)) {
    result.append(token.substr(position, match.begin - position)).append(content);
    check_growth(token.size(), result.size());
    position = match.end;
  }
  return result.append(token.substr(position));
}

Decoder::Step replace_in_tokens(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](Tokens& tokens) {
    for (std::string& token : tokens) token = replaced(token, pattern, content);
  };
}

// Takes up to `left` and `right` of the character from the ends of each token.
Decoder::Step strip(std::string character, int64_t left, int64_t right) {
  return [character = std::move(character), left, right](Tokens& tokens) {
    for (std::string& token : tokens) {
      std::string_view rest = token;
      for (int i = 0; i < left && rest.starts_with(character); ++i) rest.remove_prefix(character.size());
      for (int i = 0; i < right && rest.ends_with(character); ++i) rest.remove_suffix(character.size());
      token = std::string(rest);
    }
  };
}

// If a marker was put before the text, the first token loses all of its markers.
Decoder::Step metaspace(const Metaspace& options) {
  const bool prepended = options.prepend != Metaspace::Prepend::kNever;
  return [marker = literal_pattern(options.marker), prepended](Tokens& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      tokens[i] = replaced(tokens[i], marker, i == 0 && prepended ? "" : " ");
    }
  };
}

Decoder::Step read_decoder_step(const JsonFields& step) {
  const std::string type = step["type"].as_text();
  if (type == "ByteLevel") return byte_level;
  if (type == "ByteFallback") return byte_fallback;
  if (type == "Fuse") return fuse;
  if (type == "Metaspace") return metaspace(Metaspace::read(step));
  if (type == "Replace") return replace_in_tokens(read_pattern(step["pattern"]), step["content"].as_text());
  if (type == "Strip")
    return strip(one_character(step["content"]), step["start"].as_whole(kMaxTokenId),
                 step["stop"].as_whole(kMaxTokenId));
  throw unsupported(step, fmt::format("the decoder '{}'", type),
                    "ByteLevel, ByteFallback, Fuse, Metaspace, Replace or Strip");
}

}  // namespace

Decoder::Decoder(const JsonFields& definition) : separator_(definition.given() ? "" : " ") {
  for (const JsonFields& step : steps_of(definition, "decoders")) steps_.push_back(read_decoder_step(step));
}

std::string Decoder::apply(Tokens tokens) const {
  const size_t bytes = total_bytes(tokens);
  for (const Step& step : steps_) {
    step(tokens);
    check_growth(bytes, total_bytes(tokens));
  }
  return join(tokens, separator_);
}

}  // namespace peftrun::text
