"""The Cloud SQL Admin API on loopback, in Google's own message types, with real standbys behind it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import grpc
from google.cloud import sqladmin_v1 as sql

from shared.servers.daemons import LOOPBACK
from tests.exports.studies import start_standby

PROJECT, PRIMARY = "hospital", "ehr"
_State, _Status = sql.DatabaseInstance.SqlInstanceState, sql.Operation.SqlOperationStatus


class CloudSqlDouble:
    def __init__(self, primary, folder):
        self.instances, self.inserted, self.conflicts = {}, [], 0
        self.may_finish = threading.Event()
        """Creation lasts until this is set."""
        self.busy_for, self.failure = 0, None
        self._primary, self._folder, self._standbys, self._operations = primary, folder, {}, {}
        self._hosts, self._lock, self._threads = count(2), threading.Lock(), ThreadPoolExecutor(8)
        flags = [{"name": "max_connections", "value": "300"}]
        self.add(PRIMARY, settings={"tier": "db-custom-2-8192", "edition": "ENTERPRISE", "database_flags": flags})

    def __enter__(self):
        def method(handle, request, response):
            def alone(message, context):
                with self._lock:
                    return handle(message, context)

            return grpc.unary_unary_rpc_method_handler(alone, request.deserialize, response.serialize)

        services = {
            "SqlInstancesService": {
                "Insert": method(self._insert, sql.SqlInstancesInsertRequest, sql.Operation),
                "Get": method(self._get, sql.SqlInstancesGetRequest, sql.DatabaseInstance),
                "List": method(self._list, sql.SqlInstancesListRequest, sql.InstancesListResponse),
                "Delete": method(self._delete, sql.SqlInstancesDeleteRequest, sql.Operation),
            },
            "SqlOperationsService": {
                "Get": method(
                    lambda request, _: self._operations[request.operation], sql.SqlOperationsGetRequest, sql.Operation
                )
            },
        }
        handlers = [
            grpc.method_handlers_generic_handler(f"google.cloud.sql.v1.{name}", each) for name, each in services.items()
        ]
        self._server = grpc.server(self._threads, handlers)
        port = self._server.add_insecure_port(f"{LOOPBACK}:0")
        self._server.start()
        self.options = {"endpoint": f"http://{LOOPBACK}:{port}", "credentials": "anonymous"}
        return self

    def __exit__(self, *_):
        self.may_finish.set()
        self._server.stop(None).wait()
        self._threads.shutdown()
        for standby in self._standbys.values():
            standby.destroy()

    def add(self, name, **fields):
        self.instances[name] = sql.DatabaseInstance(name=name, state=_State.RUNNABLE, region="us-east1", **fields)

    def _insert(self, request, context):
        if request.body.name in self.instances:
            context.abort(grpc.StatusCode.ALREADY_EXISTS, "instanceAlreadyExists")
        self._one_at_a_time(context)
        instance = self.instances[request.body.name] = sql.DatabaseInstance(request.body)
        instance.master_instance_name = f"{request.project}:{request.body.master_instance_name}"
        instance.state = _State.PENDING_CREATE
        self.inserted.append(request.body)
        return self._begin(self._create, instance)

    def _get(self, request, context):
        if request.project != PROJECT or request.instance not in self.instances:
            context.abort(grpc.StatusCode.NOT_FOUND, "instanceDoesNotExist")
        return self.instances[request.instance]

    def _list(self, request, _context):
        label, _, value = request.filter.removeprefix("settings.userLabels.").partition(":")
        found = [each for each in self.instances.values() if each.settings.user_labels.get(label) == value]
        page = int(request.page_token or 0)
        more = str(page + 1) if page + 1 < len(found) else ""
        return sql.InstancesListResponse(items=found[page : page + 1], next_page_token=more)

    def _delete(self, request, context):
        instance = self._get(request, context)
        self._one_at_a_time(context)
        return self._begin(self._remove, instance)

    def _one_at_a_time(self, context):
        if self.busy_for or any(each.status != _Status.DONE for each in self._operations.values()):
            self.busy_for, self.conflicts = max(0, self.busy_for - 1), self.conflicts + 1
            context.abort(grpc.StatusCode.ABORTED, "operationInProgress")

    def _begin(self, work, instance):
        name = f"operation-{len(self._operations)}"
        operation = self._operations[name] = sql.Operation(name=name, status=_Status.RUNNING)

        def run():
            work(instance, operation)
            operation.status = _Status.DONE

        self._threads.submit(run)
        return sql.Operation(name=name, status=_Status.PENDING)

    def _create(self, instance, operation):
        self.may_finish.wait()
        if self.failure:
            operation.error, instance.state = {"errors": [{"code": self.failure}]}, _State.FAILED
            return
        # Every instance has the primary's port, so each needs a loopback address of its own.
        address = f"127.0.0.{next(self._hosts)}"
        self._standbys[instance.name] = start_standby(self._primary, self._folder / instance.name, address)
        # At the wrong address an export would find the primary, and refuse.
        instance.ip_addresses = [
            {"type_": "OUTGOING", "ip_address": LOOPBACK},
            {"type_": "PRIMARY", "ip_address": LOOPBACK},
            {"type_": "PRIVATE", "ip_address": address},
        ]
        instance.state = _State.RUNNABLE

    def _remove(self, instance, _operation):
        if standby := self._standbys.pop(instance.name, None):
            standby.destroy()
        with self._lock:
            del self.instances[instance.name]
