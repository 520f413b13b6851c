#include "text/chat/template_probes.hpp"

#include "core/error.hpp"
#include "text/jinja/strings.hpp"

namespace peftrun::text {
namespace {

// The samples are a few words, so an endless template need not spend a row's steps on each.
constexpr int64_t kSampleSteps = jinja::kMaxSteps / 50;

constexpr std::string_view kFunction = "sample_function";
constexpr std::string_view kArguments = R"({"key":  "sample_value"})";

OrderedJson message(const char* role, const OrderedJson& content) {
  return {{"role", role}, {"content", content}};
}

Conversation sample_chat() {
  return {{message("user", "Ready?"), message("assistant", "Yes"), message("user", "Good")}};
}

Conversation sample_call(const OrderedJson& content) {
  OrderedJson answer = message("assistant", content);
  const OrderedJson function{{"name", kFunction}, {"arguments", kArguments}};
  answer["tool_calls"].push_back({{"id", "123456789"}, {"type", "function"}, {"function", function}});
  return {{message("user", "Ready?"), answer}};
}

Conversation with_reasoning(Conversation conversation) {
  conversation.messages[1]["reasoning_content"] = "Hm";
  return conversation;
}

Conversation with_two_results(Conversation call) {
  OrderedJson& calls = call.messages[1]["tool_calls"];
  calls.push_back(OrderedJson(calls[0]));
  calls[1]["id"] = "987654321";
  for (const OrderedJson& each : OrderedJson(calls)) {
    call.messages.push_back(
        {{"role", "tool"}, {"name", kFunction}, {"tool_call_id", each["id"]}, {"content", "Done"}});
  }
  return call;
}

std::string trailing_marker(const std::string& text) {
  const size_t open = text.find_last_of("< \n");
  return text.ends_with('>') && open != std::string::npos && text[open] == '<' ? text.substr(open) : "";
}

Conversation sample_tools(bool is_wrapped) {
  const OrderedJson parameters{{"type", "object"}, {"properties", OrderedJson::object()}};
  const OrderedJson function{{"name", kFunction}, {"description", "Does it."}, {"parameters", parameters}};
  Conversation conversation{{message("user", "Ready?")}};
  conversation.variables["tools"].push_back(
      is_wrapped ? OrderedJson{{"type", "function"}, {"function", function}} : function);
  return conversation;
}

}  // namespace

TemplateProbes TemplateProbes::run(const jinja::Template& source, const jinja::Entries& variables,
                                   const std::tm& now) {
  const auto text_of = [&](const Conversation& sample, bool parses_arguments) -> std::string {
    try {
      const ChatRenderer renderer(source, variables, now, sample, parses_arguments, kSampleSteps);
      return renderer.render(renderer.size(), false).text;
    } catch (const InputError&) {
      return "";
    }
  };
  const auto prints = [&](const Conversation& sample, std::string_view wanted,
                          bool parses_arguments = false) {
    return text_of(sample, parses_arguments).find(wanted) != std::string::npos;
  };

  TemplateProbes probes;
  try {
    probes.shape = TurnShape::probe({source, variables, now, sample_chat(), false, kSampleSteps});
  } catch (const InputError&) {
    probes.shape.has_generation_prompt = source.mentions("add_generation_prompt");
  }
  TemplateNeeds& needs = probes.needs;
  if (probes.shape.closes_last_answer) {
    const Span visible = jinja::stripped(probes.shape.turn_end, jinja::Side::kBoth);
    needs.own_end = probes.shape.turn_end.substr(visible.begin, visible.end - visible.begin);
  }
  if (const jinja::Value* bos = jinja::find(variables, "bos_token");
      bos != nullptr && bos->if_text() != nullptr) {
    // A BOS that comes again is a marker of turns, as SmolLM2's is.
    if (text_of(sample_chat(), false).rfind(bos->str()) == 0) needs.own_bos = bos->str();
  }
  const auto prints_call = [&](const OrderedJson& content) {
    return prints(sample_call(content), kFunction) || prints(sample_call(content), kFunction, true);
  };
  needs.null_beside_calls = source.mentions("tool_calls") && !prints_call("") && prints_call(nullptr);
  needs.wrapped_tools = source.mentions("tools") && !prints(sample_tools(false), kFunction) &&
                        prints(sample_tools(true), kFunction);
  // OpenAI's rows give a call's arguments as JSON text, which most templates would quote a second time.
  // Gemma 4's prints the text as it is, but its model knows only the notation that it gives to an object.
  const Conversation call = sample_call(needs.null_beside_calls ? OrderedJson() : OrderedJson(""));
  const std::string from_object = text_of(call, /*parses_arguments=*/true);
  const auto has = [&](std::string_view part) { return from_object.find(part) != std::string::npos; };
  const bool has_own_notation = has("sample_value") && !has(R"("key":)") && !has("'key':");
  probes.parses_arguments = has_own_notation || !prints(call, kArguments);

  const auto answer_of = [&](const Conversation& sample) -> std::string {
    try {
      const ChatRenderer renderer(source, variables, now, sample, probes.parses_arguments, kSampleSteps);
      const TracedText whole = renderer.render(renderer.size(), false);
      const Span span = AnswerFinder(renderer, whole, probes.shape).find(1).spans.front();
      return std::string(whole.between(span.begin, span.end));
    } catch (const InputError&) {
      return "";
    }
  };
  Conversation answered = sample_chat();
  answered.messages.pop_back();
  probes.answers.last = answer_of(with_reasoning(answered));
  probes.answers.calls = answer_of(with_two_results(with_reasoning(call)));
  if (probes.answers.calls.find(kFunction) == std::string::npos) probes.answers.calls.clear();
  probes.shape.call_end = trailing_marker(probes.answers.calls);
  return probes;
}

}  // namespace peftrun::text
