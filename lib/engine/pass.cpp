#include "engine/pass.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <set>
#include <utility>

#include "engine/head_slices.hpp"

#include "engine/ngram_rows.hpp"

namespace peftrun {
namespace {

// Null past the end of its vocabulary.
const VocabularySlice* slice_of(const Teacher& teacher, int64_t first_token) {
  const auto found = std::ranges::find(teacher.units.head, first_token, &VocabularySlice::first_token);
  return found == teacher.units.head.end() ? nullptr : &*found;
}

}  // namespace

Pass::Pass(const PassContext& context, std::vector<Lane> lanes)
    : context_(context), layers_(static_cast<int>(context.model.spec.layers)), lanes_(std::move(lanes)) {
  for (Lane& lane : lanes_) {
    if (lane.training) training_lanes_.push_back(&lane);
    if (lane.head->needs_teacher()) student_lanes_.push_back(&lane);
    for (MicroBatch& batch : lane.batches) in_flight_.push_back({&lane, &batch});
  }
  if (context.memory.offload_inputs) offload_inputs();
}

void Pass::forward() {
  const at::NoGradGuard no_grad;
  context_.window.plan(route());
  plan_teacher_route();
  embed();
  if (const std::optional<Module> table = Module::layer_embedding(context_.model.spec))
    look_up(context_.model.layer_embedding, table->out);
  look_up_ngrams(lanes_, context_.model, context_.window, context_.compute);
  for (int layer = 0; layer < layers_; ++layer) forward_block(layer);
  forward_head_inputs();
  for (int visit = 0; visit < head_visits(); ++visit) {
    for (const VocabularySlice& slice : context_.model.head) forward_head_slice(slice, visit);
    for (const Lane& lane : lanes_) {
      if (visit < lane.head->visits()) lane.head->end_visit();
    }
  }
}

void Pass::backward() {
  const at::NoGradGuard no_grad;
  std::erase_if(in_flight_, [](const InFlight& item) { return !item.trains(); });
  for (const Lane* lane : training_lanes_) lane->training->gradients->begin_block(layers_);
  for (const VocabularySlice& slice : trained_head_slices()) backward_head_slice(slice);
  backward_head_inputs();
  for (int layer = layers_ - 1; layer >= 0; --layer) backward_block(layer);
  for (InFlight& item : in_flight_) {
    if (item.embedding) std::move(*item.embedding).backward(item.flow.front());
  }
  for (const Lane* lane : training_lanes_) lane->training->gradients->end_block(layers_);
}

Tensor Pass::InFlight::through(std::optional<Graph>& graph, const Tensor& input,
                               const std::function<Tensor(const Tensor&)>& forward) const {
  return trains() ? graph.emplace(input, forward).output() : forward(input);
}

Graph Pass::InFlight::record_block(int layer, const Tensors& input, const Lease& lease) const {
  return Graph(input, [&](const Tensors& activations) {
    return lane->model->decoder.block_forward(layer, activations, batch->context, lease.weights());
  });
}

void Pass::offload_inputs() {
  const int64_t hidden = context_.model.spec.residual_width();
  int64_t tokens = 0;
  for (const InFlight& item : in_flight_) tokens += item.trains() ? item.batch->tokens.size() : 0;
  if (tokens == 0) return;
  Tensor rest = context_.offload_arena.take(layers_ * tokens * hidden, context_.compute);
  for (InFlight& item : in_flight_) {
    if (!item.trains()) continue;
    const int64_t count = layers_ * item.batch->tokens.size() * hidden;
    item.inputs = BlockInputs(rest.slice(0, 0, count).view({layers_, -1, hidden}));
    rest = rest.slice(0, count);
  }
}

std::vector<VocabularySlice> Pass::trained_head_slices() const {
  std::vector<VocabularySlice> slices = context_.model.head;
  std::erase_if(slices, [&](const VocabularySlice& slice) {
    return std::ranges::none_of(training_lanes_,
                                [&](const Lane* lane) { return changes_slice(*lane->model, slice); });
  });
  return slices;
}

int Pass::head_visits() const {
  int visits = 0;
  for (const Lane& lane : lanes_) visits = std::max(visits, lane.head->visits());
  return visits;
}

std::vector<VocabularySlice> Pass::head_route() const {
  std::vector<VocabularySlice> slices = trained_head_slices();
  for (int visit = 0; visit < head_visits(); ++visit)
    slices.insert(slices.begin(), context_.model.head.begin(), context_.model.head.end());
  return slices;
}

std::vector<int> Pass::route() const {
  std::vector<int> units;
  units.reserve(2 * context_.model.units.size());
  for (const VocabularySlice& slice : context_.model.embedding) units.push_back(slice.unit);
  for (const VocabularySlice& slice : context_.model.layer_embedding) units.push_back(slice.unit);
  for (const VocabularySlice& slice : context_.model.ngrams) units.push_back(slice.unit);
  const auto add_block = [&](int layer, int expert_visits) {
    units.push_back(layer);
    for (int visit = 0; visit < expert_visits; ++visit) {
      for (const ExpertUnit& part : context_.window.expert_units(layer)) units.push_back(part.unit);
    }
  };
  for (int layer = 0; layer < layers_; ++layer) add_block(layer, 1);
  for (const VocabularySlice& slice : head_route()) units.push_back(slice.unit);
  if (training_lanes_.empty()) return units;
  for (int layer = layers_ - 1; layer >= 0; --layer) add_block(layer, reruns_experts(layer) ? 2 : 1);
  return units;
}

void Pass::plan_teacher_route() const {
  if (student_lanes_.empty() || context_.teacher->window == nullptr) return;
  for (const VocabularySlice& slice : head_route()) {
    if (const VocabularySlice* own = slice_of(*context_.teacher, slice.first_token))
      context_.teacher->window->plan({own->unit});
  }
}

void Pass::with_teacher_slice(const VocabularySlice& slice, const Lease& lease,
                              const std::function<void()>& work) {
  const VocabularySlice* own =
      student_lanes_.empty() ? nullptr : slice_of(*context_.teacher, slice.first_token);
  if (own == nullptr) return work();
  const Teacher& teacher = *context_.teacher;
  const auto work_under = [&](const Lease& held) {
    if (in_flight_.empty()) return;
    const Tensor weight = head_slice(
        *teacher.model, *own, held.weights().weight(own->weight).dense(context_.compute), held.weights());
    for (const Lane* lane : student_lanes_) lane->head->set_teacher_slice(weight);
    work();
    for (const Lane* lane : student_lanes_) lane->head->set_teacher_slice({});
  };
  if (teacher.window == nullptr) return work_under(lease);
  work_under(teacher.window->acquire(own->unit));
}

void Pass::look_up(const std::vector<VocabularySlice>& slices, int64_t width,
                   const std::function<void(const VocabularySlice&, const Lease&)>& visit) {
  for (InFlight& item : in_flight_)
    item.flow.push_back(at::empty({item.batch->tokens.size(), width}, context_.compute.options()));
  for (const VocabularySlice& slice : slices) {
    const Lease lease = context_.window.acquire(slice.unit);
    for (const InFlight& item : in_flight_) {
      const TokenList& tokens = item.batch->tokens;
      if (tokens.has_any(slice.first_token, slice.tokens))
        tokens.copy_rows(lease.weights().weight(slice.weight).stored(), slice.first_token, item.flow.back());
    }
    if (visit) visit(slice, lease);
  }
}

void Pass::embed() {
  std::set<PeftModel*> models;  // A sweep's trials have one teacher.
  for (const Lane& lane : lanes_) models.insert(lane.model);
  const auto observe = [&](const VocabularySlice& slice, const Lease& lease) {
    for (PeftModel* model : models) {
      if (std::optional<AdaptedEmbedding>& adapted = model->adapter.embedding())
        adapted->observe(lease.weights().weight(slice.weight).stored(), slice.first_token);
    }
  };
  look_up(context_.model.embedding, context_.model.spec.hidden, observe);
  for (InFlight& item : in_flight_) {
    const std::optional<AdaptedEmbedding>& adapted = item.lane->model->adapter.embedding();
    if (!adapted) continue;
    item.flow = {item.through(item.embedding, item.flow.front(), [&](const Tensor& rows) {
      return adapted->forward(rows, item.batch->tokens.ids());
    })};
  }
}

bool Pass::reruns_experts(int layer) const {
  return context_.memory.recompute && !context_.window.expert_units(layer).empty() &&
         backward_reads_experts(context_.model.spec, layer);
}

void Pass::visit_experts(int layer, void (SplitBlock::*step)(ExpertRange)) {
  for (const ExpertUnit& part : context_.window.expert_units(layer)) {
    const Lease lease = context_.window.acquire(part.unit);
    for (InFlight& item : in_flight_) (item.splits.back().*step)(part.experts);
  }
}

void Pass::forward_whole_block(int layer, const Lease& lease) {
  for (InFlight& item : in_flight_) {
    if (keeps_graph(item)) {
      item.flow = item.graphs.emplace_back(item.record_block(layer, item.flow, lease)).outputs();
      continue;
    }
    if (item.trains()) item.inputs.push(item.flow);
    item.flow =
        item.lane->model->decoder.block_forward(layer, item.flow, item.batch->context, lease.weights());
  }
}

void Pass::forward_split_block(int layer, const Lease& lease) {
  for (InFlight& item : in_flight_) {
    if (item.trains() && !keeps_graph(item)) item.inputs.push(item.flow);
    item.start_split_block(layer, std::exchange(item.flow, {}), lease, keeps_graph(item));
  }
  visit_experts(layer, &SplitBlock::run_experts);
  for (InFlight& item : in_flight_) {
    item.flow = item.splits.back().finish();
    if (!keeps_graph(item)) item.splits.pop_back();
  }
}

void Pass::forward_block(int layer) {
  const Lease lease = context_.window.acquire(layer);
  context_.window.expert_units(layer).empty() ? forward_whole_block(layer, lease)
                                              : forward_split_block(layer, lease);
  context_.dense_weights.release();
  for (const Lane& lane : lanes_) {
    if (lane.after_block) lane.after_block();
  }
}

void Pass::forward_head_inputs() {
  for (InFlight& item : in_flight_) {
    const MicroBatch& batch = *item.batch;
    Tensor hidden = std::exchange(item.flow, {}).front().index_select(0, batch.head_positions);
    if (const std::optional<AdaptedHead>& adapted = item.lane->model->adapter.head()) {
      const Tensor keys =
          item.trains() ? batch.context.token_keys.index_select(0, batch.head_positions) : Tensor();
      hidden =
          item.through(item.head_input, hidden, [&](const Tensor& x) { return adapted->input(x, keys); });
    }
    item.lane->head->add_input(with_bias_columns(*item.lane->model, hidden));
  }
}

void Pass::forward_head_slice(const VocabularySlice& slice, int visit) {
  const Lease lease = context_.window.acquire(slice.unit);
  with_teacher_slice(slice, lease, [&] {
    const PackedWeight stored = lease.weights().weight(slice.weight);
    Tensor frozen;
    for (const Lane& lane : lanes_) {
      if (lane.batches.empty() || visit >= lane.head->visits()) continue;
      const bool is_as_stored = !changes_slice(*lane.model, slice) && !context_.model.spec.head_has_bias;
      if (is_as_stored && lane.head->add_stored_slice(stored, slice.first_token)) continue;
      if (!frozen.defined()) frozen = stored.dense(context_.compute);
      lane.head->add_slice(head_slice(*lane.model, slice, frozen, lease.weights()), slice.first_token);
    }
  });
}

void Pass::backward_head_slice(const VocabularySlice& slice) {
  const Lease lease = context_.window.acquire(slice.unit);
  with_teacher_slice(slice, lease, [&] {
    for (const Lane* lane : training_lanes_) {
      if (lane->batches.empty() || !changes_slice(*lane->model, slice)) continue;
      Graph graph(lease.weights().weight(slice.weight).dense(context_.compute), [&](const Tensor& frozen) {
        return head_slice(*lane->model, slice, frozen, lease.weights());
      });
      const Tensor weight = graph.output();
      std::move(graph).backward(
          lane->training->head->slice_gradient(weight, slice.first_token).to(weight.scalar_type()));
    }
  });
}

void Pass::backward_head_inputs() {
  for (InFlight& item : in_flight_) {
    Tensor gradient = item.lane->training->head->take_input_gradient(item.batch - item.lane->batches.data());
    gradient = without_bias_columns(*item.lane->model, gradient);
    if (item.head_input) gradient = std::move(*item.head_input).backward(gradient);
    item.flow = {gradient.new_zeros({item.batch->tokens.size(), gradient.size(1)})
                     .index_copy_(0, item.batch->head_positions, gradient)};
  }
}

void Pass::backward_whole_block(int layer, const Lease& lease) {
  for (InFlight& item : in_flight_) {
    if (context_.memory.recompute) item.graphs.push_back(item.record_block(layer, item.inputs.pop(), lease));
    item.flow = std::move(item.graphs.back()).backward(item.flow);
    item.graphs.pop_back();
  }
}

void Pass::backward_split_block(int layer, const Lease& lease) {
  for (InFlight& item : in_flight_) {
    if (context_.memory.recompute) item.start_split_block(layer, item.inputs.pop(), lease, /*records=*/true);
  }
  if (reruns_experts(layer)) visit_experts(layer, &SplitBlock::run_experts);
  for (InFlight& item : in_flight_) {
    if (context_.memory.recompute) item.splits.back().finish();
    item.splits.back().backward_finish(std::exchange(item.flow, {}));
  }
  visit_experts(layer, &SplitBlock::backward_experts);
  for (InFlight& item : in_flight_) {
    item.flow = item.splits.back().backward_start();
    item.splits.pop_back();
  }
}

void Pass::backward_block(int layer) {
  const Lease lease = context_.window.acquire(layer);
  for (const Lane* lane : training_lanes_) lane->training->gradients->begin_block(layer);
  for (InFlight& item : in_flight_) item.batch->context.recomputing = context_.memory.recompute;
  context_.window.expert_units(layer).empty() ? backward_whole_block(layer, lease)
                                              : backward_split_block(layer, lease);
  context_.dense_weights.release();
  for (const Lane* lane : training_lanes_) lane->training->gradients->end_block(layer);
}

}  // namespace peftrun
