#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "data/readers/raw_row.hpp"

namespace peftrun {

namespace jinja {
class Template;
}

// A source's `compose`: it makes each of our fields from a template over the file's. Throws InputError.
class RowComposer {
 public:
  explicit RowComposer(const std::map<std::string, std::string>& templates);

  // A row of the composed fields alone; nothing if there are no templates. Any thread may call it.
  std::optional<RawRow> compose(const std::string& file, const RawRow& raw) const;

  // Differs if the templates do.
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  std::map<std::string, std::shared_ptr<const jinja::Template>> templates_;
  std::string fingerprint_;
};

}  // namespace peftrun
