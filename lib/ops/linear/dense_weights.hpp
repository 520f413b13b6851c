#pragma once

#include <map>
#include <string>

#include "ops/linear/block_matrix.hpp"

namespace peftrun {

// Dequantized weights for a GPU's GEMMs, which all the adapters over one base share.
class DenseWeights {
 public:
  // Those of some layers with one input.
  class Copy {
   public:
    // Whose DoRA scales are in the weights, and of which step; null for none.
    struct Scaling {
      const void* adapter = nullptr;
      int64_t version = 0;

      bool operator==(const Scaling&) const = default;
    };

    bool lasts() const { return owner_->lasts_; }
    // Dequantizes `weights`, unless it holds them with this scaling already.
    const Tensor& of(const BlockMatrix& weights, Scaling scaling, const Compute& compute);

   private:
    friend DenseWeights;

    DenseWeights* owner_ = nullptr;
    int64_t rank_ = 0;
    Tensor matrix_;
    std::optional<Scaling> content_;
  };

  // Copies that do not last go with each release().
  explicit DenseWeights(bool lasts) : lasts_(lasts) {}
  DenseWeights(const DenseWeights&) = delete;
  DenseWeights& operator=(const DenseWeights&) = delete;

  // [rows, columns], with room for a low-rank factor of `rank`. It lives until clear().
  Copy& reserve(const std::string& name, int64_t rows, int64_t columns, int64_t rank, const Compute& compute);
  // Call it when the lanes leave a block.
  void release();
  void clear();

 private:
  bool lasts_;
  std::map<std::string, Copy> copies_;
  std::vector<Copy*> to_release_;
};

}  // namespace peftrun
