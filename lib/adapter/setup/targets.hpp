#pragma once

#include <functional>
#include <string>
#include <vector>

#include "config/values/adapters.hpp"
#include "model/model_spec.hpp"

// Naming modules, by PEFT's rules. Errors are InputErrors that start with `place`.
namespace peftrun {

using PathTest = std::function<bool(const std::string& path)>;

// Whether the name is the path, or ends it after a dot.
bool ends_path(const std::string& path, const std::string& name);

// Whether it does that for the path or for a module above it, as "mlp" does for the layers in one. A
// router also answers to its path in transformers' memory.
bool covers_path(const std::string& path, const std::string& name);

// all-linear matches every path in a block here; the caller keeps the linear layers.
PathTest path_test(const Targets& targets, const std::string& place);

// The modules among `candidates` that `targets` names. A name that matches none is an error that lists the
// real ones.
Modules match_targets(const Targets& targets, Modules candidates, const ModelSpec& model,
                      const std::string& place);

// Whether one of PEFT's target_parameters names the fused tensor that holds this expert's or router's weight.
bool names_parameter_of(const std::vector<std::string>& parameters, const std::string& path);

// The experts and routers that they name.
Modules match_parameters(const std::vector<std::string>& parameters, const ModelSpec& model,
                         const std::string& place);

// A multimodal model's decoder lies at model.language_model, and that of its text model at model. This gives
// a path in one as it is in the other.
std::string other_decoder_path(const std::string& path);
// The test of both paths, where transformers loads the checkpoint as either model.
PathTest in_either_decoder(PathTest test, const ModelSpec& model);

// Whether this name among modules_to_save takes in the module.
bool saves_module(const std::string& name, const Module& module, const ModelSpec& model);

// The modules that they take in. A name that matches none is an error.
Modules match_saved(const std::vector<std::string>& names, const ModelSpec& model, const std::string& place);

// The shortest list that names exactly these paths among `all`: a module's own name where every module of
// that name is meant, else whole paths. With `all` unknown, and so empty, only the embedding's is shortened.
std::vector<std::string> short_names(const std::vector<std::string>& paths, const Modules& all);

std::vector<std::string> paths_of(const Modules& modules);

}  // namespace peftrun
