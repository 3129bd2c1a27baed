use std::fs;
use std::path::{Path, PathBuf};

use nvinfer::{Builder, ByteSize, Precision};
use nvinfer_testkit::{Outcome, Trial, trials};

use crate::common::models::{small_net, unary};
use crate::common::{assert_error, builder};

pub fn trials() -> Vec<Trial> {
    trials![
        entries_are_keyed_by_model_and_options,
        damaged_entries_are_built_again,
        threads_that_race_build_once,
        an_unusable_folder_is_an_error,
        a_full_cache_drops_the_least_recently_used_entry,
        a_full_cache_drops_nothing_but_its_own_idle_entries,
        an_entry_that_cannot_be_written_still_gives_the_plan,
    ]
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "engine")).collect()
}

fn entries_are_keyed_by_model_and_options() -> Outcome {
    let folder = tempfile::tempdir()?;
    let cached = builder()?.cache_dir(folder.path().join("new/folder"));
    let was_hit =
        |builder: &Builder, seed| builder.build_plan(&small_net(seed)).unwrap().path().is_some();
    let fp16 = cached.clone().precision(Precision::Fp16);
    for expected in [false, true] {
        assert_eq!([was_hit(&cached, 1), was_hit(&cached, 2), was_hit(&fp16, 1)], [expected; 3]);
    }
    assert_eq!(entries(&folder.path().join("new/folder")).len(), 3);
    Ok(())
}

fn damaged_entries_are_built_again() -> Outcome {
    let (folder, model) = (tempfile::tempdir()?, unary("Relu", [4]));
    let cached = builder()?.cache_dir(folder.path());
    let mut flipped = cached.build_plan(&model)?.as_bytes().to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    let plan = entries(folder.path()).remove(0);
    let json = plan.with_extension("engine.json");
    let damages: [(&Path, Option<&[u8]>); 7] = [
        (&plan, Some(&flipped)),
        (&plan, Some(&flipped[..100])),
        (&plan, Some(b"")),
        (&plan, None),
        (&json, Some(b"{\"nvinfer_plan\": 1")),
        (&json, Some(b"[]")),
        (&json, None),
    ];
    for (file, contents) in damages {
        contents.map_or_else(|| fs::remove_file(file), |contents| fs::write(file, contents))?;
        let rebuilt = cached.build_plan(&model)?;
        assert_eq!(rebuilt.path(), None);
        let again = cached.build_plan(&model)?;
        assert_eq!((again.path(), again.as_bytes()), (Some(&*plan), rebuilt.as_bytes()));
    }
    Ok(())
}

fn threads_that_race_build_once() -> Outcome {
    let (folder, model) = (tempfile::tempdir()?, small_net(1));
    let cached = builder()?.cache_dir(folder.path());
    let plans = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| cached.build_plan(&model).unwrap()))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(plans.iter().filter(|plan| plan.path().is_none()).count(), 1);
    assert!(plans.iter().all(|plan| plan.as_bytes() == plans[0].as_bytes()));
    Ok(())
}

fn an_entry_that_cannot_be_written_still_gives_the_plan() -> Outcome {
    let (folder, model) = (tempfile::tempdir()?, unary("Relu", [4]));
    let cached = builder()?.cache_dir(folder.path());
    cached.build_plan(&model)?;
    let plan = entries(folder.path()).remove(0);
    for file in [plan.with_extension("lock"), plan] {
        fs::remove_file(&file)?;
        fs::create_dir(file)?;
    }
    assert_eq!(cached.build_plan(&model)?.path(), None);
    Ok(())
}

fn an_unusable_folder_is_an_error() -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    assert_error(builder()?.cache_dir(file.path()).build_plan(&small_net(1)), &["cannot create"]);
    Ok(())
}

fn a_full_cache_drops_the_least_recently_used_entry() -> Outcome {
    let folder = tempfile::tempdir()?;
    let cached = builder()?.cache_dir(folder.path());
    cached.build_plan(&small_net(1))?;
    let files = || fs::read_dir(folder.path()).unwrap().map(Result::unwrap);
    let one: u64 = files().map(|file| file.metadata().unwrap().len()).sum();
    let cached = cached.cache_limit(ByteSize(one * 5 / 2));
    let was_hit = |seed| cached.build_plan(&small_net(seed)).unwrap().path().is_some();
    // The hit on 1 makes 2 the oldest, so 3 takes its place.
    assert_eq!([2, 1, 3, 1, 3, 2].map(was_hit), [false, true, false, true, true, false]);
    assert_eq!((entries(folder.path()).len(), files().count()), (2, 6));
    Ok(())
}

fn a_full_cache_drops_nothing_but_its_own_idle_entries() -> Outcome {
    let folder = tempfile::tempdir()?;
    let cached = builder()?.cache_dir(folder.path()).cache_limit(ByteSize(0));
    let plan = cached.build_plan(&unary("Relu", [4]))?;
    let first = entries(folder.path()).remove(0);
    let named =
        |digit: &str, extension| folder.path().join(digit.repeat(32)).with_extension(extension);
    let mut theirs = vec![folder.path().join("mine.engine"), named("a", "engine")];
    theirs.iter().try_for_each(|path| plan.save(path))?;
    for extension in ["engine", "engine.json", "kernels", "lock"] {
        theirs.push(named("b", extension));
        fs::write(named("b", extension), "another program's file, with a name like ours")?;
    }
    // What an engine that is still running writes after its entry was dropped.
    fs::write(named("c", "kernels"), "nvinfer kernels 1\n")?;

    let building = fs::File::open(first.with_extension("lock"))?;
    building.lock()?;
    cached.build_plan(&unary("Relu", [5]))?;
    assert!(first.exists() && !named("c", "kernels").exists());
    building.unlock()?;
    cached.build_plan(&unary("Relu", [6]))?;
    assert!(!first.exists() && theirs.iter().all(|path| path.exists()));
    // The newest entry stays although it is over the limit, and a failed build leaves nothing.
    assert!(cached.build_plan(&unary("Relu", [6]))?.path().is_some());
    assert_error(
        cached.clone().max_batch_size(2).shapes("z", [1], [1], [1]).build_plan(&small_net(1)),
        &["z"],
    );
    assert_eq!(fs::read_dir(folder.path())?.count(), 8 + 3);
    Ok(())
}
