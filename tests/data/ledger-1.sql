-- A ledger in format 1, from `standin demo`. Every later release must open it whole.
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE requests (
    at INTEGER NOT NULL, -- milliseconds since 1970, when it arrived
    id TEXT NOT NULL,
    purpose TEXT NOT NULL,
    client TEXT NOT NULL,
    route TEXT NOT NULL,
    reason TEXT NOT NULL,
    first_choice TEXT NOT NULL,
    model TEXT NOT NULL,
    outcome TEXT NOT NULL,
    millis INTEGER NOT NULL,
    first_token_millis INTEGER,
    baseline_usd REAL,
    attempts TEXT NOT NULL, -- JSON
    -- The rest follows from the attempts, and is here for people who write SQL.
    rescue TEXT,
    input_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    usd REAL -- NULL if unpriced
);
INSERT INTO "requests" VALUES(1798195467039,'req_a479d14e0d9c2508','client','demo','default','named route','sim-large','sim-large','answered',11,3,0.0396,'[{"model":"sim-large","start_millis":0,"millis":10,"bill":{"usage":{"input":2000,"cached":500,"cache_write":0,"output":800,"reasoning":0},"estimated":false,"usd":0.0396}}]',NULL,2000,500,800,0,0.0396);
INSERT INTO "requests" VALUES(1798195467265,'req_e348776996f3ba9d','client','demo','default','named route','sim-large','sim-large','rescued',176,171,0.0396,'[{"model":"sim-large","start_millis":0,"millis":1,"failure":{"cause":"server_error","status":503,"detail":"server_is_overloaded"}},{"model":"sim-large","start_millis":168,"millis":8,"bill":{"usage":{"input":2000,"cached":500,"cache_write":0,"output":800,"reasoning":0},"estimated":false,"usd":0.0396}}]',NULL,2000,500,800,0,0.0396);
INSERT INTO "requests" VALUES(1798195467656,'req_3e25421126e4b947','client','demo','default','named route','sim-large','sim-small','rescued',217,2,0.039501,'[{"model":"sim-large","start_millis":0,"millis":5,"failure":{"cause":"reset"},"bill":{"usage":{"input":14,"cached":0,"cache_write":0,"output":34,"reasoning":0},"estimated":true,"usd":0.001044}},{"model":"sim-large","start_millis":208,"millis":2,"failure":{"cause":"server_error","status":503,"detail":"server_is_overloaded"}},{"model":"sim-small","start_millis":210,"millis":6,"join":"echo","bill":{"usage":{"input":2000,"cached":500,"cache_write":0,"output":800,"reasoning":0},"estimated":false,"usd":0.0044}}]','echo',2014,500,834,0,0.005444);
INSERT INTO "requests" VALUES(1798195468090,'req_85a29a3bd586b334','client','demo','default','named route','sim-large','sim-small','rescued',30,5,0.03978,'[{"model":"sim-large","start_millis":0,"millis":14,"failure":{"cause":"ended_early"},"bill":{"usage":{"input":36,"cached":0,"cache_write":0,"output":122,"reasoning":0},"estimated":true,"usd":0.003618}},{"model":"sim-small","start_millis":15,"millis":15,"join":"echo","bill":{"usage":{"input":2000,"cached":500,"cache_write":0,"output":800,"reasoning":0},"estimated":false,"usd":0.0044}}]','echo',2036,500,922,0,0.008018);
INSERT INTO "requests" VALUES(1798195468335,'req_6d59525108f163c7','client','demo','default','named route','sim-large','sim-small','rescued',7,3,0.0396,'[{"model":"sim-large","start_millis":0,"millis":1,"failure":{"cause":"server_error","status":503,"detail":"server_is_overloaded"}},{"model":"sim-small","start_millis":1,"millis":6,"bill":{"usage":{"input":2000,"cached":500,"cache_write":0,"output":800,"reasoning":0},"estimated":false,"usd":0.0044}}]',NULL,2000,500,800,0,0.0044);
INSERT INTO "requests" VALUES(1798195468559,'req_538205f4ea85fcea','client','demo','default','named route','sim-large','sim-small','rescued',6,2,0.0396,'[{"model":"sim-small","start_millis":0,"millis":6,"bill":{"usage":{"input":2000,"cached":500,"cache_write":0,"output":800,"reasoning":0},"estimated":false,"usd":0.0044}}]',NULL,2000,500,800,0,0.0044);
INSERT INTO "requests" VALUES(1798195473361,'req_6bffb6c42cb69729','probe','(standin)','(probe)','probe','sim-large','sim-large','answered',2,1,0.0396,'[{"model":"sim-large","start_millis":0,"millis":1,"bill":{"usage":{"input":2000,"cached":500,"cache_write":0,"output":800,"reasoning":0},"estimated":false,"usd":0.0396}}]',NULL,2000,500,800,0,0.0396);
INSERT INTO "requests" VALUES(1798195473365,'req_8e318eec05bda7d2','client','demo','default','named route','sim-large','sim-large','answered',20,6,0.0396,'[{"model":"sim-large","start_millis":0,"millis":20,"bill":{"usage":{"input":2000,"cached":500,"cache_write":0,"output":800,"reasoning":0},"estimated":false,"usd":0.0396}}]',NULL,2000,500,800,0,0.0396);
CREATE TABLE totals (
    grain TEXT NOT NULL,
    start INTEGER NOT NULL, -- seconds since 1970
    route TEXT NOT NULL,
    client TEXT NOT NULL,
    model TEXT NOT NULL,
    requests INTEGER NOT NULL,
    answered INTEGER NOT NULL,
    rescued INTEGER NOT NULL,
    cache_hits INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    answer_millis INTEGER NOT NULL,
    calls INTEGER NOT NULL,
    failed_calls INTEGER NOT NULL,
    estimated_calls INTEGER NOT NULL,
    priced_calls INTEGER NOT NULL,
    unpriced_calls INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    usd REAL NOT NULL,
    compared INTEGER NOT NULL,
    saved_usd REAL NOT NULL,
    PRIMARY KEY (grain, start, route, client, model)
) WITHOUT ROWID;
INSERT INTO "totals" VALUES('day',1798156800,'(probe)','(standin)','sim-large',0,0,0,0,0,0,1,0,0,1,0,2000,500,800,0,0.0396,0,0.0);
INSERT INTO "totals" VALUES('day',1798156800,'default','demo','sim-large',3,3,1,0,0,207,8,5,2,5,0,6050,1500,2556,0,1.23462000000000016175e-01,3,0.0);
INSERT INTO "totals" VALUES('day',1798156800,'default','demo','sim-small',4,4,4,0,0,260,4,0,0,4,0,8000,2000,3200,0,0.0176,4,0.136219);
INSERT INTO "totals" VALUES('quarter',1798194600,'(probe)','(standin)','sim-large',0,0,0,0,0,0,1,0,0,1,0,2000,500,800,0,0.0396,0,0.0);
INSERT INTO "totals" VALUES('quarter',1798194600,'default','demo','sim-large',3,3,1,0,0,207,8,5,2,5,0,6050,1500,2556,0,1.23462000000000016175e-01,3,0.0);
INSERT INTO "totals" VALUES('quarter',1798194600,'default','demo','sim-small',4,4,4,0,0,260,4,0,0,4,0,8000,2000,3200,0,0.0176,4,0.136219);
CREATE INDEX requests_by_time ON requests (at);
COMMIT;
