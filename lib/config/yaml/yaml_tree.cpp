#include "config/yaml/yaml_tree.hpp"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <span>
#include <sstream>
#include <utility>

#include "core/error.hpp"
#include "core/strings.hpp"

namespace peftrun::config {
namespace {

// Aliases multiply: a few lines can expand past any memory, or nest deeper than the stack.
constexpr size_t kMaxBytes = size_t{64} << 20U;
constexpr size_t kMaxDepth = 64;
// The parser holds hundreds of bytes for each of the text's, and a map is searched in order.
constexpr size_t kMaxTextBytes = size_t{1} << 20U;
constexpr size_t kMaxKeys = 2000;

// Turns the parser's events into a tree. yaml-cpp's own tree keeps repeated keys and has no merge keys.
class TreeBuilder final : public YAML::EventHandler {
 public:
  // With a `key`, the text is that key's value, and its line numbers mean nothing to the user.
  TreeBuilder(std::string_view source, std::string_view key) : source_(source), key_(key) {}

  std::string place(const YAML::Mark& mark) const {
    return key_.empty() ? fmt::format("{}:{}", source_, mark.line + 1) : source_;
  }
  Node take_root() { return std::move(root_); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // At a stray comma the parser yields empty documents for ever, without moving on.
    if (std::exchange(document_start_, mark.pos) == mark.pos) throw YAML::ParserException(mark, "stray text");
  }
  void OnDocumentEnd() override { anchors_.clear(); }

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add({.place = place(mark)}, anchor); }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    check_tag(mark, tag);
    const Node::Kind kind = text.empty() ? Node::Kind::kEmpty : Node::Kind::kScalar;
    add({.kind = kind, .place = place(mark), .text = text, .is_quoted = tag == "!" || tag.ends_with(":str")},
        anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      throw InputError("{}: this alias stands inside its own anchor; write the value out", place(mark));
    }
    charge(found->second, open_.size());
    add(found->second, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Node::Kind::kList, mark, tag, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Node::Kind::kMap, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Collection {
    Node node;
    YAML::anchor_t anchor{};
    std::optional<Node> key;   // It waits for its value.
    std::vector<Node> merged;  // Entries that `<<` brought, strongest first.
  };

  void check_tag(const YAML::Mark& mark, std::string_view tag) const {
    constexpr std::string_view kStandard = "tag:yaml.org,2002:";
    constexpr std::array kPlain{"?", "!", "str", "int", "float", "bool", "seq", "map"};
    const std::string_view name = tag.starts_with(kStandard) ? tag.substr(kStandard.size()) : tag;
    if (!name.empty() && std::ranges::find(kPlain, name) == kPlain.end()) {
      throw InputError("{}: the YAML tag '{}' is not supported; write the plain value", place(mark), tag);
    }
  }

  void charge(const Node& node, size_t depth) {
    bytes_ += sizeof(Node) + node.name.size() + node.text.size();
    if (bytes_ > kMaxBytes || depth > kMaxDepth) {
      throw InputError(
          "{}: the YAML is too large or too deeply nested for a config (the limits are {} MiB with its "
          "aliases written out, and {} levels); simplify it",
          node.place, kMaxBytes >> 20U, kMaxDepth);
    }
    for (const Node& child : node.children) charge(child, depth + 1);
  }

  void open(Node::Kind kind, const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
    check_tag(mark, tag);
    open_.push_back({.node = {.kind = kind, .place = place(mark)}, .anchor = anchor});
    charge(open_.back().node, open_.size());
  }

  void close() {
    Collection done = std::move(open_.back());
    open_.pop_back();
    for (Node& entry : done.merged) {
      if (done.node.find(entry.name) == nullptr) done.node.children.push_back(std::move(entry));
    }
    add(std::move(done.node), done.anchor);
  }

  void add(Node node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      charge(node, open_.size());
      anchors_[anchor] = node;
    }
    if (open_.empty()) {
      add_document(std::move(node));
    } else if (open_.back().node.is_list()) {
      open_.back().node.children.push_back(std::move(node));
    } else if (open_.back().key) {
      add_entry(open_.back(), std::move(node));
    } else if (node.is_scalar() || node.is_quoted) {  // "" is a key too, as in a device_map.
      open_.back().key = std::move(node);
    } else {
      throw InputError("{}: a key must be a name, not {}; put text that holds braces or colons in quotes",
                       node.place, node.quoted());
    }
  }

  void add_document(Node node) {
    if (node.is_empty()) return;
    if (!root_.is_empty()) {
      throw InputError(
          "{}: a second YAML document starts here; keep one, with no `---` inside it and with its "
          "sections equally indented",
          node.place);
    }
    root_ = std::move(node);
  }

  void add_entry(Collection& map, Node value) {
    value.name = map.key->text;
    value.place = map.key->place;
    if (value.name == "<<") {
      merge(map, value);
    } else if (const Node* earlier = map.node.find(value.name)) {
      throw InputError("{}: {} is repeated (first at {}); keep one", value.place, dotted_key(),
                       earlier->place);
    } else {
      map.node.children.push_back(std::move(value));
    }
    if (map.node.children.size() + map.merged.size() > kMaxKeys) {
      throw InputError("{}: the map has more than the limit of {} keys; simplify it", map.node.place,
                       kMaxKeys);
    }
    map.key.reset();
  }

  static void merge(Collection& map, const Node& value) {
    for (const Node& source : value.is_list() ? std::span(value.children) : std::span(&value, 1)) {
      if (!source.is_map()) {
        throw InputError("{}: `<<` merges maps, not {}; give it a map's alias", value.place, source.quoted());
      }
      map.merged.insert(map.merged.end(), source.children.begin(), source.children.end());
    }
  }

  std::string dotted_key() const {
    std::vector<std::string> names;
    if (!key_.empty()) names.push_back(key_);
    for (const Collection& collection : open_) {
      if (collection.key) names.push_back(collection.key->text);
    }
    return join(names, ".");
  }

  std::string source_;
  std::string key_;
  Node root_;
  std::vector<Collection> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  size_t bytes_ = 0;
  int document_start_ = -1;
};

Node build(const std::string& text, TreeBuilder& builder) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  while (parser.HandleNextDocument(builder)) {
  }
  return builder.take_root();
}

// Without their ends, which may be LF, CRLF or CR.
std::vector<std::string> split_lines(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    lines.emplace_back(line);
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  }
  return lines;
}

bool is_indented_with_tab(std::string_view line) {
  const size_t content = line.find_first_not_of(" \t");
  return content != std::string_view::npos && line[content] != '#' && line.find('\t') < content;
}

bool has_no_break_space_as_syntax(std::string_view line) {
  line = line.substr(0, line.find('#'));
  const size_t at = line.find("\u00a0");
  return at != std::string_view::npos && (at == line.find_first_not_of(' ') || line[at - 1] == ':');
}

// YAML would take one for the start of the next key.
void refuse_json_comments(const std::vector<std::string>& lines, std::string_view file) {
  for (size_t i = 0; i < lines.size(); ++i) {
    const size_t start = lines[i].find_first_not_of(" \t");
    if (start != std::string::npos && lines[i].compare(start, 2, "//") == 0)
      throw InputError("{}:{}: `//` starts no comment in JSON or YAML; remove the line, or use `#`", file,
                       i + 1);
  }
}

std::string flow_text(const Node& node) {
  if (!node.is_list() && !node.is_map()) return node.text;
  std::vector<std::string> items;
  items.reserve(node.children.size());
  for (const Node& child : node.children)
    items.push_back((node.is_map() ? child.name + ": " : "") + flow_text(child));
  return node.is_map() ? "{" + join(items) + "}" : "[" + join(items) + "]";
}

}  // namespace

const Node* Node::find(std::string_view entry_name) const {
  const auto found = std::ranges::find(children, entry_name, &Node::name);
  return found == children.end() ? nullptr : &*found;
}

std::string Node::quoted() const {
  if (is_empty()) return "an empty value";
  std::string shown = flow_text(*this);
  std::ranges::replace(shown, '\n', ' ');
  for (size_t at = 0; (at = shown.find("\u00a0", at)) != std::string::npos;)
    shown.replace(at, 2, "<no-break space>");
  // Cut before an ASCII byte, so that no character is split.
  const auto cut = std::find_if(shown.begin() + std::min<ptrdiff_t>(std::ssize(shown), 80), shown.end(),
                                [](unsigned char byte) { return byte < 0x80; });
  if (cut != shown.end()) shown.replace(cut, shown.end(), "...");
  return is_scalar() ? "'" + shown + "'" : shown;
}

Node parse_yaml_file(std::string_view text, std::string_view file) {
  if (text.size() > kMaxTextBytes) {
    throw InputError("{}: the YAML is larger than the limit of {} MiB; check that it is the right file", file,
                     kMaxTextBytes >> 20U);
  }
  std::vector<std::string> lines = split_lines(text);
  // yaml-cpp overlooks a quote that is never closed if white space ends the text.
  while (!lines.empty() && lines.back().find_first_not_of(" \t") == std::string::npos) lines.pop_back();
  if (text.starts_with('{') || text.starts_with("//")) refuse_json_comments(lines, file);
  TreeBuilder builder(file, "");
  try {
    return build(join(lines, "\n"), builder);
  } catch (const YAML::Exception& error) {
    // These faults are invisible, and the parser may notice them only some lines later.
    for (int i = 0; i <= error.mark.line && i < std::ssize(lines); ++i) {
      if (is_indented_with_tab(lines[i])) {
        throw InputError("{}:{}: the line is indented with a tab, which YAML forbids; use spaces", file,
                         i + 1);
      }
      if (lines[i].starts_with("```")) {
        throw InputError("{}:{}: the line is a Markdown fence, not YAML; remove it and its partner", file,
                         i + 1);
      }
      if (has_no_break_space_as_syntax(lines[i])) {
        throw InputError("{}:{}: the line holds a no-break space; use plain spaces", file, i + 1);
      }
    }
    throw InputError(
        "{}: invalid YAML at column {}: {}; check the indentation, brackets and quotes up to here",
        builder.place(error.mark), error.mark.column + 1, error.msg);
  }
}

Node parse_yaml_value(std::string_view text, std::string_view place, std::string_view key) {
  TreeBuilder builder(place, key);
  try {
    Node value = build(std::string(text), builder);
    value.place = place;
    return value;
  } catch (const YAML::Exception& error) {
    throw InputError("{}: {}: '{}' is invalid YAML: {}; close its brackets, or put text in YAML's quotes",
                     place, key, text, error.msg);
  }
}

}  // namespace peftrun::config
