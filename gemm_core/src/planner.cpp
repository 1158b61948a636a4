#include "planner.hpp"

#include "call_log.hpp"
#include "common/lru_cache.hpp"
#include "fork_safety.hpp"
#include "plugin_loader.hpp"

namespace gemm_core {
namespace {

void require_same(const char* what, const std::string& then, const std::string& now) {
  if (then != now) refuse(std::string("stale: ") + what + " " + then + ", not " + now);
}

// The device and the libraries are compared first: another build may crash on these settings.
TunedChoice plan_entry(const Problem& problem, const TuningEntry& entry, void* stream) {
  const Strings& backends = family_of(problem.memory).backends;
  const auto backend = std::find(backends.begin(), backends.end(), entry.backend);
  if (backend == backends.end()) refuse("there is no back end " + entry.backend);
  const Setup setup = ask_for_setup(problem, *backend, stream);
  require_same("it was tuned on", entry.device, setup.device);
  require_same("it was tuned with", entry.libraries, setup.libraries);

  const std::string code = tunings().code(entry.code_name);
  if (code.empty() && !entry.code_name.empty()) refuse("the file lacks its kernel's code");
  const gemm_core_solution solution{sizeof solution, entry.settings.c_str(),
                                    code.empty() ? nullptr : code.data(), code.size()};
  TunedChoice choice{&*backend, ask_for_plan(problem, *backend, &solution, stream), "", "", true};
  choice.kernel = choice.answer.kernel_name();
  // A library's own choice may differ from process to process.
  if (!entry.settings.empty()) require_same("its kernel was", entry.kernel, choice.kernel);
  return choice;
}

constexpr size_t kMaxPlans = 1024;

struct PlanCache : LruCache<std::string, const Plan> {
  PlanCache() : LruCache(kMaxPlans) {}
};

// A ROCTx or NVTX range, if the user asked for them.
class Range {
 public:
  Range(const PluginTable& table, const std::string& backend, const Problem& problem) {
    if (!markers_enabled() || !table.push_range) return;
    table.push_range(("gemm_core " + backend + " " + problem_text(problem)).c_str());
    pop_ = table.pop_range;
  }
  ~Range() {
    if (pop_) pop_();
  }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;

 private:
  void (*pop_)() = nullptr;
};

// For a back end that stands twice in the order, only its second turn is reported.
void forget_skip(Choice& choice, const char* backend) {
  if (!choice.skipped.empty() && choice.skipped.front().backend == backend) {
    choice.skipped.erase(choice.skipped.begin());
  }
}

// No lock is held while a back end is asked: of two threads that ask at once, the slower one drops
// its answer.
template <typename T>
const T* keep_first(std::atomic<const T*>& slot, T value) {
  auto fresh = std::make_unique<const T>(std::move(value));
  const T* earlier = nullptr;
  return slot.compare_exchange_strong(earlier, fresh.get()) ? fresh.release() : earlier;
}

bool is_amd_target(const std::string& arch) {
  const Strings parts = split(arch, ':');
  const auto is_feature = [](const std::string& part) {
    return contains({"xnack+", "xnack-", "sramecc+", "sramecc-"}, part);
  };
  return starts_with(arch, "gfx") && parts[0].size() >= 6 &&
         parts[0].find_first_not_of("0123456789abcdefginrx-") == std::string::npos &&
         std::all_of(parts.begin() + 1, parts.end(), is_feature);
}

}  // namespace

TunedChoice choose_tuned(const Problem& problem, const std::vector<const TuningEntry*>& entries,
                         void* stream) {
  TunedChoice none;
  Strings notes;
  for (const TuningEntry* entry : entries) {
    try {
      return plan_entry(problem, *entry, stream);
    } catch (const Error& error) {
      notes.push_back("the entry in " + entry->file + " is ignored: " + error.what());
      log_skip(problem, entry->backend, notes.back());
      none.lasting &= error.status() == GEMM_CORE_UNSUPPORTED;
    }
  }
  none.note = join(notes, "; ");
  return none;
}

void Choice::report(gemm_core_choice_visitor visit, void* context) const {
  for (const Skip& skip : skipped) {
    const gemm_core_choice choice{sizeof choice, skip.backend, skip.reason.c_str(), nullptr,
                                  nullptr};
    visit(context, &choice);
  }
  const gemm_core_choice choice{sizeof choice, backend, nullptr, or_null(tuned), or_null(note)};
  if (backend) visit(context, &choice);
}

std::string Choice::reasons() const {
  Strings parts;
  for (const Skip& skip : skipped) parts.push_back(skip.backend + (": " + skip.reason));
  return join(parts, "; ");
}

Plan::Plan(const Arguments& arguments, std::string_view signature)
    : signature_(signature), request_(arguments) {
  const Family& family = family_of(request_.problem.memory);
  const auto add = [&](const std::string& backend, const std::string& reason_against = "") {
    if (!request_.backend.empty() && backend != request_.backend) return;
    add_candidate(backend, allows(arguments.allowed, backend) ? reason_against : kExcluded);
  };
  const std::string demotion = why_plain_library_leads(family);
  if (demotion.empty() || !request_.backend.empty()) {
    for (const std::string& backend : family.backends) add(backend);
  } else {
    add(family.backends[0], demotion);
    for (const int index : {1, 0, 2}) add(family.backends[index]);
  }
  for (const TuningEntry* entry : tunings().entries_for(request_.problem)) {
    const bool is_wanted = request_.backend.empty() || entry->backend == request_.backend;
    const bool is_excluded =
        contains(family.backends, entry->backend) && !allows(arguments.allowed, entry->backend);
    if (is_wanted && !is_excluded) tuning_entries_.push_back(entry);
  }
}

Plan::Plan(const Arguments& arguments, std::string_view signature,
           const gemm_core_solution& solution)
    : signature_(signature), request_(arguments), is_for_one_solution_(true) {
  const std::string& backend = named_backend(request_, arguments);
  add_candidate(backend, "");
  candidates_[0].answer =
      new Answer(ask_for_plan(request_.problem, backend, &solution, arguments.stream));
}

Plan::~Plan() {
  if (lost_to_fork(request_.problem.memory)) return;  // the libraries may not be called
  for (const Candidate& candidate : candidates_) delete candidate.answer.load();
  delete tuned_.load();
}

void Plan::add_candidate(const std::string& backend, const std::string& reason_against) {
  Candidate& candidate = candidates_[candidate_count_++];
  candidate.backend = &backend;
  if (reason_against.empty()) return;
  auto* answer = new Answer;
  answer->reason = reason_against;
  candidate.answer = answer;
  log_skip(request_.problem, backend, reason_against);
}

// Returns null, with a reason, after a failure that may pass.
const Answer* Plan::answer_of(const Candidate& candidate, void* stream, std::string& reason) const {
  Answer answer;
  try {
    answer = ask_for_plan(request_.problem, *candidate.backend, nullptr, stream);
  } catch (const Error& error) {
    reason = answer.reason = error.what();
    log_skip(request_.problem, *candidate.backend, reason);
    if (error.status() != GEMM_CORE_UNSUPPORTED) return nullptr;
  }
  return keep_first(candidate.answer, std::move(answer));
}

// Null if the problem is not tuned, or, with a note, after a failure that may pass.
const TunedChoice* Plan::tuned_choice(void* stream, std::string& note) const {
  if (tuning_entries_.empty()) return nullptr;
  if (const TunedChoice* known = tuned_.load()) return known;
  TunedChoice tuned = choose_tuned(request_.problem, tuning_entries_, stream);
  if (tuned.lasting) return keep_first(tuned_, std::move(tuned));
  note = tuned.note;
  return nullptr;
}

Choice Plan::reasons_for(const TunedChoice& tuned) const {
  Choice choice{tuned.backend->c_str(), {}, tuned.kernel, ""};
  for (size_t index = 0; candidates_[index].backend != tuned.backend; ++index) {
    const char* backend = candidates_[index].backend->c_str();
    forget_skip(choice, backend);
    choice.skipped.push_back({backend, "tuning chose " + *tuned.backend});
  }
  return choice;
}

// Walks the candidates until `attempt`, which returns false with a reason to refuse, is content.
// Copying the lasting reasons would slow every call, so that waits until they are needed.
template <typename Attempt>
Choice Plan::choose(void* stream, bool with_reasons, Attempt attempt) const {
  if (lost_to_fork(request_.problem.memory)) fail(kForkAdvice);
  Choice choice;
  if (const TunedChoice* tuned = tuned_choice(stream, choice.note)) {
    if (tuned->backend && attempt(*tuned->backend, tuned->answer, choice.note)) {
      if (with_reasons) return reasons_for(*tuned);
      choice.backend = tuned->backend->c_str();
      return choice;
    }
    if (with_reasons && !tuned->backend) choice.note = tuned->note;
  }
  std::string passing_reasons[std::extent_v<decltype(candidates_)>];
  size_t index = 0;
  for (; index < candidate_count_; ++index) {
    const Candidate& candidate = candidates_[index];
    const Answer* answer = candidate.answer.load();
    if (!answer) answer = answer_of(candidate, stream, passing_reasons[index]);
    if (answer && answer->table && attempt(*candidate.backend, *answer, passing_reasons[index]))
      break;
  }
  if (index < candidate_count_) choice.backend = candidates_[index].backend->c_str();
  if (choice.backend && !with_reasons) return choice;
  for (size_t before = 0; before < index; ++before) {
    const Candidate& candidate = candidates_[before];
    const std::string& passing = passing_reasons[before];
    const Answer* answer = candidate.answer.load();
    forget_skip(choice, candidate.backend->c_str());
    choice.skipped.push_back(
        {candidate.backend->c_str(), passing.empty() && answer ? answer->reason : passing});
  }
  forget_skip(choice, choice.backend);
  if (choice.note.empty()) choice.note = tunings().complaint();
  return choice;
}

void Plan::give_up(const Choice& choice) const {
  const bool suspect_fork = request_.problem.memory != GEMM_CORE_HOST && was_forked();
  refuse("no back end can serve this call (" + choice.reasons() + ")" +
         (suspect_fork ? std::string(". This process was forked, and ") + kForkAdvice : ""));
}

Choice Plan::explain(void* stream) const {
  return choose(stream, true, [](const std::string&, const Answer&, std::string&) { return true; });
}

void Plan::describe(gemm_core_plan_visitor visit, void* context) const {
  std::string kernel;
  const Choice choice = choose(nullptr, false, [&](auto&, const Answer& answer, auto&) {
    kernel = answer.kernel_name();
    return true;
  });
  if (!choice.backend) give_up(choice);
  const std::string key = tuning_key(request_.problem);
  const Setup setup = ask_for_setup(request_.problem, choice.backend, nullptr);
  const gemm_core_plan_info info{sizeof info,          key.c_str(),
                                 setup.device.c_str(), setup.libraries.c_str(),
                                 choice.backend,       kernel.c_str()};
  visit(context, &info);
}

void Plan::require_backend(void* stream) const {
  if (const Choice choice = explain(stream); !choice.backend) give_up(choice);
}

const char* Plan::run(const Arguments& arguments) const {
  const Call call = request_.bind(arguments, Purpose::kRun);
  const auto launch = [&](const std::string& backend, const Answer& answer, std::string& reason) {
    const Range range(*answer.table, backend, request_.problem);
    Message message;
    message.text[0] = '\0';
    const gemm_core_status status = answer.table->run(answer.plan.get(), &call, &message);
    if (status == GEMM_CORE_OK) return true;
    if (status != GEMM_CORE_UNSUPPORTED) throw Error(status, backend + ": " + message.text);
    reason = message.text;
    log_skip(request_.problem, backend, reason);
    return false;
  };
  const bool logged = logs_calls();
  if (logged) log_entry(request_.problem, call);
  const Choice choice = choose(call.stream, logged || arguments.report, launch);
  if (!choice.backend) give_up(choice);
  if (logged) log_call(request_, call, choice.backend, choice.reasons());
  if (arguments.report) choice.report(arguments.report, arguments.report_context);
  return choice.backend;
}

std::shared_ptr<const Plan> plan_for(const Arguments& arguments, const Signature& signature) {
  PlanCache& cache = per_process<PlanCache>();
  if (auto cached = cache.find(signature.bytes())) return cached;
  const auto plan = std::make_shared<const Plan>(arguments, signature.bytes());
  return cache.insert(plan->signature(), plan);
}

const std::string& named_backend(const Request& request, const Arguments& arguments) {
  if (request.backend.empty()) reject("backend is required: a solution belongs to one back end");
  if (!allows(arguments.allowed, request.backend)) refuse(kExcluded);
  const Strings& backends = family_of(request.problem.memory).backends;
  return *std::find(backends.begin(), backends.end(), request.backend);
}

Choice choose_for_arch(const std::string& arch) {
  if (!is_amd_target(arch)) {
    reject("arch must be an AMD target such as gfx942, gfx90a:xnack+ or gfx11-generic, not '" +
           arch + "'");
  }
  const Family& family = family_of(GEMM_CORE_ROCM);
  const BackendSet allowed = allowed_backends();
  const int first = why_plain_library_leads(family).empty() ? 0 : 1;
  Choice choice;
  for (const int index : {first, 1 - first, 2}) {
    const std::string& backend = family.backends[index];
    try {
      const Plugin plugin = load_plugin_if(allowed, family, backend).for_arch(arch);
      if (!plugin.table) refuse(plugin.reason);
      ask(plugin.table->check_arch, arch.c_str());
      choice.backend = backend.c_str();
      break;
    } catch (const Error& error) {
      choice.skipped.push_back({backend.c_str(), error.what()});
    }
  }
  return choice;
}

}  // namespace gemm_core
