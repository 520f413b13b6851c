#pragma once

#include "text/jinja/value.hpp"

// MarkupSafe's Markup, which the filters `safe` and `escape` give. Although transformers leaves autoescape
// off, it escapes any plain string that is added to it, joined by it or formatted into it.
namespace peftrun::jinja {

// Markup stays as it is.
MarkedText escaped(const MarkedText& text);
// `text` as it would enter `host`.
MarkedText escaped_for(const MarkedText& host, const MarkedText& text);

// str(value), except that Markup stays Markup.
MarkedText soft_text(const Value& value);

// `left + right`, and `separator.join(parts)`.
MarkedText added(const MarkedText& left, const MarkedText& right);
MarkedText joined(const MarkedText& separator, const Values& parts);

}  // namespace peftrun::jinja
