#include "adapter/frozen_model.hpp"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <memory>

#include "adapter/lora.hpp"
#include "adapter/peft/tensor_keys.hpp"

namespace peftrun {
namespace {

// One change to the embedding, after `earlier`.
RowTransform embedding_step(const Change& change, const LazyTensor& source, const RowTransform& earlier) {
  RowTransform unscaled = [=](const Tensor& rows, int64_t first) {
    return add_embedding_update(change, replace_rows(change, earlier(rows, first), first), first);
  };
  if (!change.has(Role::kMagnitude)) return unscaled;
  const Tensor squares = change.at(Role::kMagnitude).new_zeros({source.columns()}, at::kDouble);
  source.for_each_slab([&](int64_t first, const Tensor& rows) {
    squares.add_(unscaled(rows.to(at::kFloat), first).square().sum(0));
  });
  const Tensor row_scale = change.at(Role::kMagnitude) / dora_norms(squares.to(at::kFloat));
  return [=](const Tensor& rows, int64_t first) { return unscaled(rows, first) * row_scale; };
}

}  // namespace

RowTransform make_transform(const Module& module, const LazyTensor& source,
                            const std::vector<LazyChange>& changes) {
  if (changes.empty()) return {};
  RowTransform transform = [](const Tensor& rows, int64_t /*first*/) { return rows; };
  for (const LazyChange& stored : changes) {
    const Change change = load(stored);
    if (module.kind == Module::Kind::kEmbedding) {
      transform = embedding_step(change, source, transform);
      continue;
    }
    transform = [change, earlier = transform, offset = module.weight_offset](const Tensor& rows,
                                                                             int64_t first) {
      return changed_rows(change, earlier(rows, first), first, offset);
    };
  }
  return transform;
}

bool keeps_embeddings_tied(const LazyChanges& changes) {
  const auto embedding = find_embedding(changes);
  const auto head = changes.find(kHeadPath);
  if (embedding == changes.end() || head == changes.end()) return embedding == head;
  const auto are_alike = [](const auto& one, const auto& other) {
    return one.first == other.first && (one.first == Role::kBase || one.first == Role::kRows) &&
           one.second.has_same_values(other.second);
  };
  return embedding->second.row_ids == head->second.row_ids &&
         std::ranges::equal(embedding->second.tensors, head->second.tensors, are_alike);
}

int64_t vocabulary_of(const LazyChanges& changes, int64_t current) {
  int64_t whole = 0;
  int64_t rows_end = 0;
  for (const auto& [path, change] : changes) {
    if (!is_embedding_or_head_path(path)) continue;
    if (!change.row_ids.empty()) rows_end = std::max(rows_end, change.row_ids.back() + 1);
    for (const Role role : {Role::kBase, Role::kSaved}) {
      if (change.has(role)) whole = std::max(whole, change.at(role).rows());
    }
  }
  return std::max(whole > 0 ? whole : current, rows_end);
}

void FrozenModel::resize_vocabulary(int64_t size) {
  if (size == sources_.spec.vocabulary) return;
  if (const auto table = Module::layer_embedding(sources_.spec); table && size > table->in) {
    throw InputError(
        "the vocabulary would grow to {} tokens, but {} has rows for only {}, and cannot be trained; use the "
        "tokenizer's unused tokens in place of new ones",
        size, table->path, table->in);
  }
  if (const Module head = Module::head(sources_.spec); head.has_bias) {
    if (size > head.out) {
      throw InputError(
          "the vocabulary would grow to {} tokens, but lm_head has a bias for only {}, which transformers "
          "would "
          "extend at random; add fewer tokens, or resize the base in transformers first",
          size, head.out);
    }
    sources_.tensors[head.bias()] = sources_.tensors.at(head.bias()).resized(size);
  }
  sources_.spec.vocabulary = size;
  for (const Module& module : {Module::embedding(sources_.spec), Module::head(sources_.spec)}) {
    const std::string name = sources_.weight_name(module);
    // A low-rank term is for the old number of rows, so it is applied first.
    if (std::ranges::any_of(terms(module), [](const LazyChange& term) { return term.has(Role::kA); })) {
      sources_.tensors[name] = weight(module);
      terms_.erase(name);
      replaced_.insert(name);
    }
    sources_.tensors[name] = sources_.tensors[name].resized(size);
  }
}

void FrozenModel::untie() {
  const std::string embedding = Module::embedding(sources_.spec).weight();
  const std::string head = Module::head(sources_.spec).weight();
  sources_.spec.tied_head = false;
  sources_.tensors[head] = sources_.tensors.at(embedding);
  terms_[head] = terms_[embedding];
  if (is_replaced(embedding)) replaced_.insert(head);
}

void FrozenModel::add(const LazyChanges& changes) {
  if (sources_.spec.tied_head && !keeps_embeddings_tied(changes)) untie();
  resize_vocabulary(vocabulary_of(changes, sources_.spec.vocabulary));
  for (const Module& module : all_modules(sources_.spec)) {
    const auto found = changes.find(module.path);
    const bool is_tied_head = module.kind == Module::Kind::kHead && sources_.spec.tied_head;
    if (found != changes.end() && !is_tied_head) add_change(module, found->second);
  }
  // A config turns biases on for several layers at once.
  for (const Module& module : all_modules(sources_.spec)) {
    if (module.has_bias) sources_.tensors.try_emplace(module.bias(), LazyTensor::filled({module.out}, 0));
  }
}

void FrozenModel::add_change(const Module& module, LazyChange change) {
  if (changes_bias(change, sources_.tensors.contains(module.bias()))) set_bias(module, change);
  for (const Role role : {Role::kBase, Role::kSaved}) {
    if (!change.has(role)) continue;
    sources_.tensors[module.weight()] = change.at(role).resized(module.weight_shape().front());
    sources_.quantizable.erase(module.weight());
    sources_.quantized.erase(module.weight());
    terms_.erase(module.weight());
    replaced_.insert(module.weight());
  }
  for (const Role role : {Role::kBase, Role::kSaved, Role::kBias}) change.tensors.erase(role);
  if (!change.tensors.empty()) terms_[module.weight()].push_back(std::move(change));
}

void FrozenModel::set_bias(const Module& module, const LazyChange& change) {
  enable_bias(sources_.spec, module);
  sources_.tensors[module.bias()] = LazyTensor::from(changed_bias(load(change), sources_.read_bias(module)));
  replaced_.insert(module.bias());
}

const std::vector<LazyChange>& FrozenModel::terms(const Module& module) const {
  static const std::vector<LazyChange> none;
  const auto found = terms_.find(sources_.weight_name(module));
  return found == terms_.end() ? none : found->second;
}

LazyTensor FrozenModel::weight(const Module& module) const {
  const LazyTensor& source = sources_.weight(module);
  if (terms(module).empty()) return source;
  return {source.origin, source.shape, at::kFloat,
          [source, transform = make_transform(module, source, terms(module))](int64_t first, int64_t count) {
            return transform(source.read_rows(first, count).to(at::kFloat), first);
          }};
}

PretrainedWeights FrozenModel::frozen_weights() const {
  PretrainedWeights frozen = sources_;
  for (const Module& module : all_modules(frozen.spec)) {
    if (module.kind != Module::Kind::kLinear && frozen.tensors.contains(module.weight()))
      frozen.tensors[module.weight()] = weight(module);
  }
  return frozen;
}

}  // namespace peftrun
