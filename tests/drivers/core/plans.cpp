// Runs one task, or one launch of an executable, in a shuffled legal order.
#include <cstdio>

#include "../twin/link.h"
#include "core.h"

namespace standin {

namespace {

// A GPU faults on the host's pageable memory, and on a peer's without access. This process would
// not, so such pointer arguments are turned into ones that fault here too.
const Task& with_reachable_pointers(const Task& task, Task& spare) {
    const Function& function = *task.function;
    const Task* result = &task;
    for (size_t i = 0; i < function.sizes.size(); i++) {
        if (!function.twin->params[i].pointer) continue;
        Address pointer;
        memcpy(&pointer, &task.args[function.offsets[i]], sizeof pointer);
        if (reachable(*task.context, pointer)) continue;
        if (result == &task) result = &(spare = task);
        pointer ^= Address(1) << 54;
        memcpy(&spare.args[function.offsets[i]], &pointer, sizeof pointer);
    }
    return *result;
}

// The nodes of a body that has begun take their turns with all others that are ready.
class Run {
   public:
    Run(const Plan& plan, Context& context)
        : plan_(plan),
          context_(context),
          conditions_(plan.conditions),
          missing_(plan.tasks.size()),
          left_(plan.bodies.size()) {}

    void all() {
        begin(0);
        while (!ready_.empty() && !context_.fault) {
            std::swap(ready_[random_below(ready_.size())], ready_.back());
            unsigned index = ready_.back();
            ready_.pop_back();
            const Task& task = plan_.tasks[index];
            if (!task.body_count) run_task(task, context_, conditions_);
            if (!task.body_count || !choose(task)) finish(index);
        }
    }

   private:
    void begin(unsigned number) {
        const Body& body = plan_.bodies[number];
        left_[number] = body.count;
        for (unsigned index = body.first; index < body.first + body.count; index++)
            if (!(missing_[index] = plan_.indegrees[index])) ready_.push_back(index);
    }

    // Begins the body that a task's condition selects, and returns whether there is one to run.
    bool choose(const Task& task) {
        unsigned which = 0;
        if (task.kind != Task::Child) {
            auto value = conditions_.at(task.condition);
            if (!value) return fail("a conditional node read a condition that is undefined");
            which = task.kind == Task::Switch ? *value : !*value;
        }
        if (which >= task.body_count) return false;
        if (plan_.bodies[task.first_body + which].count) return begin(task.first_body + which), true;
        if (task.kind == Task::While) return fail("a WHILE node with an empty body never ends");
        if (task.kind != Task::Child && settings.version < 12080)
            return fail("an empty body hangs a driver before 12.8");
        return false;
    }

    void finish(unsigned index) {
        for (unsigned next : plan_.successors[index])
            if (!--missing_[next]) ready_.push_back(next);
        unsigned number = plan_.body_of[index], owner = plan_.bodies[number].owner;
        if (--left_[number] || !number) return;
        if (plan_.tasks[owner].kind == Task::While)
            ready_.push_back(owner);
        else
            finish(owner);
    }

    // Also ends the context, so that a test that does not look at violations fails as well.
    bool fail(const char* what) {
        violation(what);
        context_.fault = LaunchFailed;
        return false;
    }

    const Plan& plan_;
    Context& context_;
    Conditions conditions_;
    vector<unsigned> missing_, left_, ready_;
};

}  // namespace

void run_task(const Task& task, Context& context, Conditions& conditions) {
    if (task.kind == Task::Empty || task.event || !task.enabled || context.fault) return;
    if (task.lease) return set_accessible(task.lease->address, task.kind == Task::Alloc);
    int status = IllegalAddress;
    if (task.kind != Task::Kernel || task.module->handle) {
        Task spare;
        const Task& ready = task.kind == Task::Kernel ? with_reachable_pointers(task, spare) : task;
        bool backwards = random_below(2);
        Unlocked unlocked;
        status = execute(ready, backwards, conditions);
    } else {
        violation("a kernel ran after its module was unloaded");
    }
    if (!status) return;
    if (vendor.hip && settings.version < 70000000)
        fputs("Memory access fault by GPU, which ends the process before HIP 7\n", stderr), abort();
    context.fault = vendor.hip && status == MisalignedAddress ? IllegalAddress : status;
}

void run_plan(Plan& plan, Changes& changes, Context& context) {
    for (auto& [index, task] : changes) plan.tasks[index] = std::move(task);
    Run(plan, context).all();
}

}  // namespace standin
