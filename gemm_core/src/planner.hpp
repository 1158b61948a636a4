// Chooses the back end for a call, falls back to the next one, and caches the plans.
#pragma once

#include <atomic>

#include "backend_plan.hpp"
#include "request.hpp"
#include "tuning_file.hpp"

namespace gemm_core {

// The plan that the tuning files give for a problem, or the reason why they give none.
struct TunedChoice {
  const std::string* backend = nullptr;  // null if no entry is usable
  BackendPlan backend_plan;
  std::string kernel;
  std::string note;          // why the entries were ignored
  bool is_permanent = true;  // false if an entry may become usable later
};

// Plans the problem from the first of its tuning entries that is not stale.
TunedChoice choose_tuned(const Problem& problem, const std::vector<const TuningEntry*>& entries,
                         void* stream);

// The back end that accepted a call, and why each earlier one did not.
struct Choice {
  struct Skip {
    const char* backend;
    std::string reason;
  };

  void report(gemm_core_choice_visitor visit, void* context) const;
  std::string reasons() const;

  const char* backend = nullptr;  // null if none accepted
  std::vector<Skip> skipped;
  std::string tuned, note;  // as in gemm_core_choice
};

// The plan for all calls with one signature. It tries the back ends in order, on first need, and
// keeps each one's plan or refusal. Many threads may use it at once.
class Plan {
 public:
  Plan(const Arguments& arguments, std::string_view signature);
  // Creates a plan for one solution of the back end that the arguments name. It never falls back.
  Plan(const Arguments& arguments, std::string_view signature, const gemm_core_solution& solution);
  ~Plan();

  const Request& request() const { return request_; }
  const std::string& signature() const { return signature_; }

  bool is_for_one_solution() const { return is_for_one_solution_; }

  Choice explain(void* stream) const;
  void describe(gemm_core_plan_visitor visit, void* context) const;

  // Throws if no back end can run the call.
  void require_backend(void* stream) const;
  // Runs a call that has this plan's signature, and returns the name of the back end that ran it.
  const char* run(const Arguments& arguments) const;

 private:
  // A back end in the order of preference. It is planned only after all earlier ones have refused.
  struct Candidate {
    const std::string* backend = nullptr;
    mutable std::atomic<const BackendPlan*> backend_plan{nullptr};
  };

  void add_candidate(const std::string& backend, const std::string& reason_against);
  const BackendPlan* plan_candidate(const Candidate& candidate, void* stream,
                                    std::string& reason) const;
  const TunedChoice* tuned_choice(void* stream, std::string& note) const;
  Choice reasons_for(const TunedChoice& tuned) const;
  template <typename Attempt>
  Choice choose(void* stream, bool with_reasons, Attempt attempt) const;
  [[noreturn]] void throw_no_backend(const Choice& choice) const;

  std::string signature_;
  Request request_;
  Candidate candidates_[4];  // the Lt library appears twice if it is not preferred
  size_t candidate_count_ = 0;
  bool is_for_one_solution_ = false;
  std::vector<const TuningEntry*> tuning_entries_;  // of the back ends that the call may use
  mutable std::atomic<const TunedChoice*> tuned_{nullptr};
};

// Returns the cached plan for a signature, creating it if needed.
std::shared_ptr<const Plan> plan_for(const Arguments& arguments, const Signature& signature);

// Returns the back end that the arguments name, and throws if they name none. The reference stays
// valid for the life of the process.
const std::string& named_backend(const Request& request, const Arguments& arguments);

// Returns the first ROCm back end that has kernels for an AMD target. No GPU is needed.
Choice choose_for_arch(const std::string& arch);

}  // namespace gemm_core
