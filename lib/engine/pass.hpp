#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/block_inputs.hpp"
#include "engine/lane.hpp"
#include "engine/memory_plan.hpp"
#include "engine/split_block.hpp"
#include "model/weights/model_units.hpp"
#include "ops/linear/dense_weights.hpp"
#include "shard/gather_window.hpp"

namespace peftrun {

// A TeacherSetup, once loaded.
struct Teacher {
  std::unique_ptr<PeftModel> model;
  const ModelUnits& units;
  GatherWindow* window;  // Null where it runs on the student's units.
};

// What a pass runs on. All must outlive it.
struct PassContext {
  const ModelUnits& model;
  GatherWindow& window;
  Compute compute;
  MemoryPlan memory;
  OffloadArena& offload_arena;
  DenseWeights& dense_weights;
  const Teacher* teacher = nullptr;
};

// The one walk over the units: forward, and back if a lane trains. Each unit is leased once each way, and
// every micro-batch of every lane goes through it, so neither gradient accumulation nor a further lane adds a
// gather. All ranks must run the same lanes; with no micro-batch a lane still takes part in every collective.
class Pass {
 public:
  Pass(const PassContext& context, std::vector<Lane> lanes);

  // Feeds each lane's HeadConsumer.
  void forward();
  // Adds to the gradients of each lane that trains. If one does, this must follow.
  void backward();

 private:
  // A micro-batch on its way.
  struct InFlight {
    Lane* lane;
    MicroBatch* batch;
    Tensors flow;        // As Decoder::block_forward() takes them, and on the way back their gradients.
    BlockInputs inputs;  // With recomputation,
    std::vector<Graph> graphs;       // or else each block's graph.
    std::vector<SplitBlock> splits;  // In place of those, for blocks whose experts are in units of their own.
    std::optional<Graph> embedding;  // These two exist where the adapter changes the embedding, or lm_head.
    std::optional<Graph> head_input;

    bool trains() const { return lane->training.has_value(); }
    // Applies `forward`, and keeps its graph if the lane trains.
    Tensor through(std::optional<Graph>& graph, const Tensor& input,
                   const std::function<Tensor(const Tensor&)>& forward) const;
    Graph record_block(int layer, const Tensors& input, const Lease& lease) const;
    void start_split_block(int layer, const Tensors& input, const Lease& lease, bool records) {
      splits.emplace_back(lane->model->decoder, layer, batch->context, lease.weights(), input, records);
    }
  };

  void offload_inputs();
  std::vector<VocabularySlice> trained_head_slices() const;
  int head_visits() const;
  // Those of lm_head, both ways.
  std::vector<VocabularySlice> head_route() const;
  std::vector<int> route() const;
  void plan_teacher_route() const;
  // Runs `work` while the lanes that need the teacher's slice have it. `lease` is on the student's.
  void with_teacher_slice(const VocabularySlice& slice, const Lease& lease,
                          const std::function<void()>& work);
  // Adds the tokens' rows of an embedding to each flow. `visit` sees each slice under its lease.
  void look_up(const std::vector<VocabularySlice>& slices, int64_t width,
               const std::function<void(const VocabularySlice&, const Lease&)>& visit = {});
  void embed();
  void forward_block(int layer);
  bool keeps_graph(const InFlight& item) const { return item.trains() && !context_.memory.recompute; }
  void forward_whole_block(int layer, const Lease& lease);
  void forward_split_block(int layer, const Lease& lease);
  // Takes each micro-batch's newest SplitBlock through each unit of its experts.
  void visit_experts(int layer, void (SplitBlock::*step)(ExpertRange));
  // Whether the way back through a split block first takes its experts forward.
  bool reruns_experts(int layer) const;
  void forward_head_inputs();
  void forward_head_slice(const VocabularySlice& slice, int visit);
  void backward_head_slice(const VocabularySlice& slice);
  void backward_head_inputs();
  void backward_block(int layer);
  void backward_whole_block(int layer, const Lease& lease);
  void backward_split_block(int layer, const Lease& lease);

  PassContext context_;
  int layers_;
  std::vector<Lane> lanes_;
  std::vector<Lane*> training_lanes_;
  std::vector<Lane*> student_lanes_;  // Those that need the teacher.
  std::vector<InFlight> in_flight_;   // Lane after lane.
};

}  // namespace peftrun
