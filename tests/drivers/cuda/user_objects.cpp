// CUDA: user objects, which tie a caller's data to the life of graphs and their launches.
#include <thread>

#include "api.h"

namespace {

// Each reference is a shared pointer to this. As in the driver, another thread does the clean-up.
struct UserData : Object {
    CUhostFn destroy;
    void* data;
    Object* owner;  // The object whose handle names this one.
    ~UserData() { retire(*owner), std::thread(destroy, data).detach(); }
};

struct UserObject : Object {
    static constexpr char name[] = "user_object";
    std::weak_ptr<Object> data;
    vector<shared_ptr<Object>> references;  // Those of the caller.
};

shared_ptr<Object> data_of(CUuserObject handle) { return find<UserObject>(handle)->data.lock(); }

void drop(vector<shared_ptr<Object>>& references, const shared_ptr<Object>& data, unsigned count) {
    require(count && count <= std::count(references.begin(), references.end(), data), InvalidValue,
            "more references than are held, or none");
    while (count--) references.erase(std::find(references.begin(), references.end(), data));
}

}  // namespace

CUresult cuUserObjectCreate(CUuserObject* out, void* pointer, CUhostFn destroy, unsigned count,
                            unsigned flags) {
    CALL({
        require(out && destroy && count && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, InvalidValue,
                "a user object needs a destructor, a reference and its one flag");
        auto object = std::make_shared<UserObject>();
        auto data = std::make_shared<UserData>();
        data->destroy = destroy, data->data = pointer, data->owner = object.get();
        object->data = data, object->references.assign(count, data);
        publish(out, object);
    });
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
    CALL(drop(find<UserObject>(object)->references, data_of(object), count));
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
    CALL({
        auto& references = find<Graph>(graph)->user_objects;
        auto data = data_of(object);
        if (flags & CU_GRAPH_USER_OBJECT_MOVE)
            drop(find<UserObject>(object)->references, data, count);
        references.insert(references.end(), count, data);
    });
}

CUresult cuGraphReleaseUserObject(CUgraph graph, CUuserObject object, unsigned count) {
    CALL(drop(find<Graph>(graph)->user_objects, data_of(object), count));
}
