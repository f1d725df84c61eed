import numpy as np
import pytest
import torch
from helpers import TOPICS, corpus, run_python
from sklearn.feature_extraction.text import TfidfVectorizer
from torch_geometric.transforms import Compose

from pyg_cheb_coarsen import ChebNet, GraclusCoarsen, TextGraphDataset
from pyg_cheb_coarsen.datasets.tokenizer import tokenize


def signals(dataset):
    return dataset.batch(range(len(dataset))).x[..., 0]


def test_the_tokenizer_keeps_every_script():
    text = "\ufeffCafe\u0301 CAFÉ, Москва! हिन्दी مَرْحَبًا 图a网 x2"
    assert tokenize(text) == ["café", "café", "москва", "हिन्दी", "مَرْحَبًا", "图", "a", "网", "x2"]
    brahmi = "\U00011013\U00011038\U00011001\U00011027"  # A letter, two marks and a letter.
    assert tokenize(f"{brahmi} \u0301b") == [brahmi, "b"]


@pytest.mark.parametrize("embedding", ["word2vec", "skipgram", "lsa", "bow", "random"])
def test_learned_graphs_join_the_words_of_a_topic(embedding):
    dataset = TextGraphDataset(*corpus(300), k=3, embedding=embedding)
    topic_of = {word: topic for topic, words in TOPICS.items() for word in words}
    ends = [
        {topic_of.get(dataset.vocabulary[i]) for i in edge} for edge in dataset.graph.edge_index.T
    ]
    assert (set(TOPICS) in ends) == (embedding == "random")


def test_weightings():
    texts = ["the apple apple pear", "pear plum", "fig pear"]
    dataset = TextGraphDataset(texts, ["b", "a", "b"], k=1, num_words=3)
    assert (dataset.vocabulary, dataset.class_names) == (["pear", "apple", "fig"], ["a", "b"])
    torch.testing.assert_close(
        signals(dataset), torch.tensor([[1 / 3, 2 / 3, 0], [1, 0, 0], [0.5, 0, 0.5]])
    )
    assert dataset.labels.tolist() == [1, 0, 1]
    dataset = TextGraphDataset(texts, None, k=1, weighting="tfidf")
    stock = TfidfVectorizer(vocabulary=dataset.vocabulary, sublinear_tf=True).fit(texts)
    new = ["plum plum fig unknown", ""]
    np.testing.assert_allclose(
        signals(dataset.encode(new)), stock.transform(new).toarray(), rtol=1e-6
    )


def test_encode_gives_one_item_a_text():
    dataset = TextGraphDataset(*corpus(10), k=3, pre_transform=GraclusCoarsen(2)).shuffle()[:4]
    encoded = dataset.encode(["", "zzz", "Orbit!"], np.array(["sci.space"] * 3))
    assert signals(encoded).sum(1).tolist() == [0, 0, 1]
    assert dataset.vocabulary[signals(encoded)[2].argmax()] == "orbit"
    assert (encoded.labels.tolist(), encoded.num_classes) == ([1, 1, 1], 2)
    assert torch.equal(encoded.graph.edge_index, dataset.graph.edge_index)
    assert len(dataset.encode([])) == 0


def test_the_vocabulary_follows_a_pre_transform_that_drops_nodes():
    steps = [lambda data: data.subgraph(torch.arange(3, 20)), GraclusCoarsen(2)]
    dataset = TextGraphDataset(*corpus(10), k=3, pre_transform=Compose(steps))
    word = next(filter(None, dataset.vocabulary))
    assert signals(dataset.encode([word]))[0].tolist() == [w == word for w in dataset.vocabulary]
    assert dataset.encode([]).graph.num_nodes == len(dataset.vocabulary)


def test_another_process_classifies_new_text(tmp_path):
    dataset = TextGraphDataset(
        *corpus(10), k=3, weighting="tfidf", pre_transform=GraclusCoarsen(2, seed=4)
    )
    model = ChebNet(dataset.graph, 1, 2, pool_sizes=(2,))
    dataset.save(tmp_path / "words.pt"), model.save(tmp_path / "model.pt")
    code = """
from pyg_cheb_coarsen import ChebNet, TextGraphDataset
(item,) = TextGraphDataset.load("words.pt").encode(["lunar tyre"])
print(*ChebNet.load("model.pt")(item.x).tolist())
"""
    printed = list(map(float, run_python("-c", code, cwd=tmp_path).stdout.split()))
    assert printed == pytest.approx(model(dataset.encode(["lunar tyre"])[0].x).tolist())


def test_a_users_tokenizer_must_be_given_again(tmp_path):
    TextGraphDataset(["C++ C# F#"], [0], k=1, tokenizer=str.split).save(tmp_path / "words.pt")
    with pytest.raises(ValueError, match="its own tokenizer"):
        TextGraphDataset.load(tmp_path / "words.pt")
    loaded = TextGraphDataset.load(tmp_path / "words.pt", tokenizer=str.split)
    assert signals(loaded.encode(["C++"])).tolist() == [[0, 1, 0]]


def test_bad_input():
    texts, labels = corpus(3)
    for call, message in (
        (lambda: TextGraphDataset([], []), "corpus is empty"),
        (lambda: TextGraphDataset(["apple pear"], [0]), "2 words.*k=16"),
        (lambda: TextGraphDataset("apple", [0]), "in a list"),
        (lambda: TextGraphDataset(["apple", float("nan")], [0, 1]), "Text 1 is nan"),
        (lambda: TextGraphDataset(texts, [*labels[:5], None]), "Label 5 is None"),
        (lambda: TextGraphDataset(texts, labels[:2]), "2 labels for 6 texts"),
        (lambda: TextGraphDataset(texts, labels, embedding="glove"), "'embedding'"),
        (lambda: TextGraphDataset(texts, labels, k=2).encode(["a"], ["cooking"]), "'cooking'"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            call()
