#include "text/jinja/template.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/strings.hpp"
#include "text/jinja/renderer.hpp"
#include "text/unicode.hpp"

namespace peftrun::jinja {
namespace {

constexpr size_t kMaxSourceBytes = size_t{1} << 20U;
constexpr size_t kMaxMessageBytes = 4096;  // A fault may quote any value.

template <typename Work>
auto reporting_faults(const std::string& name, const Work& work) {
  try {
    return work();
  } catch (const Fault& fault) {
    throw InputError("{}:{}: {}", name, std::max(fault.line, 1),
                     text::repair_utf8(std::string_view(fault.what()).substr(0, kMaxMessageBytes)));
  }
}

}  // namespace

Template::Template(std::string_view source, std::string name, bool is_strict)
    : name_(std::move(name)), is_strict_(is_strict) {
  if (source.size() > kMaxSourceBytes)
    throw InputError("{}: the template is larger than 1 MiB; check that it is the right file", name_);
  if (const std::optional<size_t> at = find_invalid_utf8(source)) {
    throw InputError("{}:{}: the template is not UTF-8; convert it", name_,
                     1 + std::ranges::count(source.substr(0, *at), '\n'));
  }
  program_ = reporting_faults(name_, [&] { return std::make_shared<const Program>(parse(source)); });
}

MarkedText Template::render(const Entries& variables, const std::tm& now, int64_t max_steps) const {
  return reporting_faults(
      name_, [&] { return Renderer(now, max_steps, is_strict_).render(program_->body, variables); });
}

bool Template::mentions(std::string_view word) const { return program_->words.contains(word); }

}  // namespace peftrun::jinja
