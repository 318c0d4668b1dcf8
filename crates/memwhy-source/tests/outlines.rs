//! What the outline says of small programs.

use memwhy_record::{LoopKind, Mention, Usage};
use memwhy_source::outline;

fn mentions(source: &str) -> Vec<Mention> {
    let all = outline("program.py", source).unwrap().mentions;
    all.into_iter().filter(|mention| mention.name == "kept").collect()
}

fn usages(source: &str) -> Vec<Usage> {
    mentions(source).iter().map(Mention::usage).collect()
}

#[test]
fn each_statement_has_its_usage() {
    let expected = [
        ("kept.append(x)", Usage::Store),
        ("self.kept[name].append(x)", Usage::Store),
        ("kept += loss", Usage::Store),
        ("kept[key] = x", Usage::StoreByKey),
        ("kept = [load(path) for path in paths]", Usage::Bind),
        ("kept, other = [], load()", Usage::Reset),
        ("kept = collections.deque(maxlen=3)", Usage::Reset),
        ("del kept", Usage::Reset),
        ("del kept[key]", Usage::Evict),
        ("for x in y:\n if tidy: kept.clear()", Usage::Evict),
        ("torch.cat(kept)", Usage::Whole),
        ("np.stack(list(kept.values()))", Usage::Whole),
        ("torch.save({'all': kept['logits']}, path)", Usage::Whole),
        ("def f(): return kept", Usage::Whole),
        ("for i, x in enumerate(kept): write(x)", Usage::Whole),
        ("sum(x.mean() for x in kept)", Usage::Whole),
        ("kept.search(query)", Usage::Method),
        ("x = kept[key]", Usage::Lookup),
        ("show(kept[-window:])", Usage::Peek),
        ("random.sample(self.kept, 16)", Usage::Sample),
        ("batch = [kept[i] for i in indices]", Usage::Sample),
        ("x = kept[random.randrange(n)]", Usage::Sample),
        ("def __len__(self): return len(self.kept)", Usage::Length),
    ];
    for (source, usage) in expected {
        assert_eq!(usages(source).last(), Some(&usage), "{source}");
    }
}

#[test]
fn a_value_that_depends_on_the_old_one_is_a_store() {
    assert!(usages("kept = torch.cat([kept, x])").contains(&Usage::Store));
    assert_eq!(usages("self.kept = kept"), [Usage::Whole, Usage::Bind]);
}

#[test]
fn asking_about_a_collection_is_no_use_of_it() {
    let sources = [
        "print(len(kept))",
        "if key in kept: pass",
        "if kept: pass",
        "print(f'{kept}')",
        "sum(x.numel() * x.element_size() for x in kept)",
        "sum(row['data'].nbytes for row in kept.values())",
        "for _ in kept: count += 1",
    ];
    for source in sources {
        assert_eq!(usages(source), [], "{source}");
    }
}

#[test]
fn a_loop_over_records_lists_the_fields_that_it_reads() {
    let [mention] = &mentions("min((row['score'], row.name) for row in kept)")[..] else { panic!() };
    assert_eq!((mention.usage(), mention.fields.join(" ").as_str()), (Usage::Fields, "name score"));
}

#[test]
fn a_limit_counts_only_where_it_always_guards_the_container() {
    let limit = |source: &str| {
        let found = mentions(source).into_iter().find(|mention| mention.usage() == Usage::Limit);
        found.map(|mention| (mention.limit, mention.fields.concat()))
    };
    let named = Some((None, "capacity".to_owned()));
    assert_eq!(limit("if len(kept) < self.capacity: kept.append(x)"), named);
    assert_eq!(limit("if capacity is not None and len(kept) > capacity: kept.pop(0)"), named);
    assert_eq!(
        limit("def f():\n while len(kept) > MOST: kept.popitem()\nMOST = 2 * 10**3"),
        Some((Some(2000), String::new()))
    );
    assert!(limit("if key not in kept:\n if len(kept) >= 9: kept.popitem()\n kept[key] = x").is_some());
    assert_eq!(limit("if len(kept) > batch_size: train()"), None);
    assert_eq!(limit("if evicts and len(kept) > 9: kept.pop()"), None);
    assert_eq!(limit("if evicts:\n if len(kept) > 9: kept.pop()"), None);
}

#[test]
fn loops_and_functions_have_their_lines_whatever_the_line_ends() {
    let source = "\u{feff}class A:\n def f(self):\n  while True:\n   for x in y:\n    yield x\nz = [a for a in b]\n";
    for line_end in ["\n", "\r\n", "\r"] {
        let found = outline("program.py", &source.replace('\n', line_end)).unwrap();
        let loops: Vec<_> =
            found.loops.iter().map(|it| (it.kind(), it.lines.first, it.lines.last, it.yields)).collect();
        assert_eq!(
            loops,
            [(LoopKind::While, 3, 5, true), (LoopKind::For, 4, 5, true), (LoopKind::Comprehension, 6, 6, false)]
        );
        assert_eq!((found.functions[0].class.as_str(), found.functions[0].lines.first), ("A", 2));
    }
}

#[test]
fn text_that_is_not_python_has_no_outline_and_a_deep_expression_does_no_harm() {
    assert!(outline("program.py", "def (").is_none());
    assert!(outline("program.py", &format!("x = 1{}", "+1".repeat(20_000))).is_some());
}

#[test]
fn a_call_says_whether_its_value_is_taken() {
    let is_taken = |source: &str| mentions(source)[0].is_value_taken;
    for source in ["x = model.kept(texts)", "save(path, kept(texts))", "def f(): return kept()", "kept().sum()"] {
        assert!(is_taken(source), "{source}");
    }
    for source in ["trainer.kept(Model())", "async def f(): await kept()"] {
        assert!(!is_taken(source), "{source}");
    }
}
