"""Made-up rows of `exports.VISITS` in the published layouts of public data sets."""

import polars as pl

from tests.ingest.exports import (
    ITEMS,
    VISITS,
    cycle,
    epoch,
    format_time,
    is_purchase,
    item,
    label,
    latitude,
    longitude,
    row,
    stars,
    to_csv,
    to_headerless,
    user,
)

PUBLIC_EXPORTS = {}
USERS = VISITS.select("user").unique().sort("user")
date, price = format_time("%Y-%m-%d"), item % 25 * 7 + 40.5
text = label("It was good, visit ", row)


def register(build_files):
    PUBLIC_EXPORTS[build_files.__name__.removeprefix("build_")] = build_files
    return build_files


def format_hash(number):
    return pl.lit("a1f") + (number * 2654435761 % 10**12).cast(pl.String) + "c0"


def name_columns(header, *columns):
    """Return `columns` under the comma-separated names of `header`. Plain values are constants."""
    expressions = [cell if isinstance(cell, pl.Expr) else pl.lit(cell) for cell in columns]
    return dict(zip(header.split(","), expressions, strict=True))


def write_csv(header, *columns, source=VISITS, **options):
    return to_csv(name_columns(header, *columns), source, **options)


def write_json_lines(header, *columns, source=VISITS):
    return source.select(**name_columns(header, *columns)).write_ndjson()


@register
def build_amazon_2018():
    columns = (label("B00000", item), label("A3KX", user), stars.cast(float), epoch)
    return {"Gift_Cards.csv": to_headerless(*columns, separator=",")}


@register
def build_google_local():
    place_id = "0x89c2" + format_hash(item) + ":0x5b"
    return {
        "review-Vermont.json": write_json_lines(
            "user_id,name,time,rating,text,pics,resp,gmap_id",
            *(label("101463350189962023", user), label("Person ", user), epoch * 1000, stars),
            *(text, None, None, place_id),
        ),
        "meta-Vermont.json": write_json_lines(
            "name,address,gmap_id,description,latitude,longitude,category,avg_rating,"
            "num_of_reviews,price,state,url",
            *(
                label("Inn ", item),
                label("Main Street ", item),
                place_id,
                None,
                latitude,
                longitude,
            ),
            *(pl.concat_list(cycle("Hotel", "Park")), stars, pl.col("count"), cycle("$", "$$")),
            *("Open 24 hours", label("https://example.com/", item)),
            source=ITEMS,
        ),
    }


@register
def build_flickr_visits():
    theme, options = label("Theme", item % 3), {"separator": ";", "quote_style": "non_numeric"}
    return {
        "userVisits-Toro.csv": write_csv(
            "photoID,userID,dateTaken,poiID,poiTheme,poiFreq,seqID",
            *(row + 7941504100, label("10007", user) + "@N00", epoch, item - 6999, theme),
            *(pl.len().over("item"), row // 2),
            **options,
        ),
        "POI-Toro.csv": write_csv(
            "poiID,poiName,lat,long,theme",
            *(item - 6999, label("Sight_", item), latitude, longitude, theme),
            source=ITEMS,
            **options,
        ),
    }


@register
def build_weeplaces():
    return {
        "weeplace_checkins.csv": write_csv(
            "userid,placeid,datetime,lat,lon,city,category",
            *(label("ann-", user), label("cafe-", item), format_time("%Y-%m-%dT%H:%M:%S")),
            *(latitude, longitude, label("Town ", item % 2), label("Food:Kind ", item % 3)),
        ),
        "weeplace_friends.csv": write_csv(
            "userid1,userid2", label("ann-", user), label("ann-", 1039 - user)
        ),
    }


@register
def build_taobao():
    columns = (user, item * 311, item % 7 + 2520377, cycle("buy", "pv", "cart", "pv"), epoch)
    return {"UserBehavior.csv": to_headerless(*columns, separator=",")}


@register
def build_rees46():
    return {
        "2019-Oct.csv": write_csv(
            "event_time,event_type,product_id,category_id,category_code,brand,price,user_id,"
            "user_session",
            *(format_time("%Y-%m-%d %H:%M:%S UTC"), cycle("purchase", "view", "cart", "view")),
            *(item, item % 3 + 2053013555631882655, label("audio.kind", item % 3)),
            *(label("brand", item % 5), price, user, format_hash(row // 2)),
        )
    }


@register
def build_h_and_m():
    article = label("010877", item)
    return {
        "transactions_train.csv": write_csv(
            "t_dat,customer_id,article_id,price,sales_channel_id",
            *(date, format_hash(user), article, price / 1000, cycle(1, 2)),
        ),
        "articles.csv": write_csv(
            "article_id,product_code,prod_name,product_type_no,product_type_name,"
            "product_group_name,colour_group_code,detail_desc",
            *(article, label("010", item // 2), label("Top ", item // 2), item % 4 + 250),
            *(label("Type ", item % 4), "Garment", item % 5, label("Jersey top ", item)),
            source=ITEMS,
        ),
        "customers.csv": write_csv(
            "customer_id,FN,Active,club_member_status,fashion_news_frequency,age,postal_code",
            *(format_hash(user), cycle(1.0, None), cycle(1.0, None), "ACTIVE", "NONE"),
            *(user - 480, format_hash(user + 1000)),
            source=USERS,
        ),
        "sample_submission.csv": write_csv(
            "customer_id,prediction", format_hash(user), "0108777000 0108777001", source=USERS
        ),
    }


@register
def build_diginetica():
    session, options = row // 3 * 1000 + user, {"separator": ";"}
    return {
        "train-item-views.csv": write_csv(
            "sessionId,userId,itemId,timeframe,eventdate",
            *(session, user, item, row * 2311, date),
            source=VISITS.filter(~is_purchase),
            **options,
        ),
        "train-purchases.csv": write_csv(
            "sessionId,userId,timeframe,eventdate,ordernumber,itemId",
            *(session, user, row * 2311, date, row, item),
            source=VISITS.filter(is_purchase),
            **options,
        ),
        "products.csv": write_csv(
            "itemId,pricelog2,product.name.tokens",
            *(item, item % 9, label("4875,776,", item)),
            source=ITEMS,
            **options,
        ),
    }


@register
def build_otto():
    event = pl.struct(aid=item, ts=epoch * 1000, type=cycle("orders", "clicks", "carts", "clicks"))
    sessions = VISITS.select(session=user, events=event).group_by("session", maintain_order=True)
    return {"train.jsonl": sessions.all().write_ndjson()}


@register
def build_argo_travel():
    day = format_time("%m/%d/%Y")
    return {
        "hotels.csv": write_csv(
            "travelCode,userCode,name,place,days,price,total,date",
            *(row, user - 500, label("Hotel ", item), label("Town ", item % 9), row % 4 + 1),
            *(price, price * (row % 4 + 1), day),
        ),
        "flights.csv": write_csv(
            "travelCode,userCode,from,to,flightType,price,time,distance,agency,date",
            *(row, user - 500, label("Town ", user % 9), label("Town ", item % 9), "economic"),
            *(price * 9, 1.76, 676.53, cycle("FlyingDrops", "CloudFy"), day),
        ),
        "users.csv": write_csv(
            "code,company,name,gender,age",
            *(user - 500, "4You", label("Person ", user), cycle("male", "female"), user - 480),
            source=USERS,
        ),
    }


@register
def build_hotelrec():
    return {
        "HotelRec.txt": write_json_lines(
            "hotel_url,author,date,rating,title,text,property_dict",
            *(label("Hotel_Review-g1947-d", item) + ".html", label("traveller", user)),
            *(format_time("%Y-%m-01T00:00:00"), stars.cast(float), text, text),
            pl.struct(service=stars, rooms=stars),
        )
    }


@register
def build_ponpare():
    order = pl.when(is_purchase).then(format_hash(row + 9000))
    return {
        "coupon_visit_train.csv": write_csv(
            "PURCHASE_FLG,I_DATE,PAGE_SERIAL,REFERRER_hash,VIEW_COUPON_ID_hash,USER_ID_hash,"
            "SESSION_ID_hash,PURCHASEID_hash",
            *(is_purchase.cast(int), format_time(), row % 7, format_hash(row % 11)),
            *(format_hash(item), format_hash(user), format_hash(row // 2 + 1000), order),
        ),
        "coupon_list_train.csv": write_csv(
            "CAPSULE_TEXT,GENRE_NAME,PRICE_RATE,CATALOG_PRICE,DISCOUNT_PRICE,DISPFROM,DISPEND,"
            "large_area_name,ken_name,COUPON_ID_hash",
            *(cycle("ホテル", "旅館"), "ホテル・旅館", 50, price * 200, price * 100),
            *("2022-07-08 12:00:00", "2024-07-09 12:00:00", "関東", "東京都", format_hash(item)),
            source=ITEMS,
        ),
        "user_list.csv": write_csv(
            "REG_DATE,SEX_ID,AGE,WITHDRAW_DATE,PREF_NAME,USER_ID_hash",
            *("2012-03-28 14:14:18", cycle("f", "m"), user - 480, "NA", "東京都"),
            format_hash(user),
            source=USERS,
        ),
    }


@register
def build_food_com():
    return {
        "RAW_interactions.csv": write_csv(
            "user_id,recipe_id,date,rating,review", user, item, date, stars, text
        ),
        "RAW_recipes.csv": write_csv(
            "name,id,minutes,contributor_id,submitted,tags,n_steps,description",
            *(label("soup ", item), item, item % 6 * 10, item % 9 + 500, "2005-09-16"),
            *("['easy', 'dietary']", item % 5, label("a soup ", item)),
            source=ITEMS,
        ),
    }


@register
def build_atliq_hotels():
    revenue = price * 100
    return {
        "fact_bookings.csv": write_csv(
            "booking_id,property_id,booking_date,check_in_date,checkout_date,no_guests,"
            "room_category,booking_platform,ratings_given,booking_status,revenue_generated,"
            "revenue_realized",
            *(label("May0122RT", row), item, date, format_time("%Y-%m-%d", 5)),
            *(format_time("%Y-%m-%d", 7), row % 4 + 1, label("RT", row % 4)),
            *(cycle("direct online", "others", "logtrip"), pl.when(row % 3 == 0).then(stars)),
            *(cycle("Cancelled", "Checked Out", "Checked Out", "Checked Out"), revenue, revenue),
        ),
        "fact_aggregated_bookings.csv": write_csv(
            "property_id,check_in_date,room_category,successful_bookings,capacity",
            *(item, format_time("%d-%b-%y"), label("RT", row % 4), row % 20, 30),
        ),
        "dim_hotels.csv": write_csv(
            "property_id,property_name,category,city",
            *(item, label("Atliq ", item % 7), cycle("Luxury", "Business"), "Delhi"),
            source=ITEMS,
        ),
        "dim_rooms.csv": "room_id,room_class\nRT0,Standard\nRT1,Elite\nRT2,Premium\nRT3,Suite\n",
    }


@register
def build_deskdrop():
    content, person = item * -349991949873, user * -88452987812994
    return {
        "users_interactions.csv": write_csv(
            "timestamp,eventType,contentId,personId,sessionId,userAgent,userRegion,userCountry",
            *(epoch, cycle("LIKE", "VIEW", "VIEW", "VIEW"), content, person),
            *(row // 2 * 126419677033, "Mozilla/5.0", cycle("SP", "MG"), "BR"),
        ),
        "shared_articles.csv": write_csv(
            "timestamp,eventType,contentId,authorPersonId,authorSessionId,contentType,url,title,"
            "text,lang",
            *(item + 1459192779, "CONTENT SHARED", content, (item % 9 + 500) * -88452987812994),
            *(item * 894034120520, "HTML", label("https://example.com/", item)),
            *(label("Article ", item), label("All of article ", item), cycle("en", "pt")),
            source=ITEMS,
        ),
    }


@register
def build_amazon_2023():
    parent = label("B00PAR", item)
    return {
        "All_Beauty.jsonl": write_json_lines(
            "rating,title,text,asin,parent_asin,user_id,timestamp,helpful_vote,verified_purchase",
            *(
                stars.cast(float),
                text,
                text,
                pl.when(row % 3 == 0).then(label("B00VAR", item)).otherwise(parent),
                parent,
            ),
            *(label("AGKHLEW2", user), epoch * 1000, row % 3, row % 10 > 0),
        ),
        "meta_All_Beauty.jsonl": write_json_lines(
            "main_category,title,average_rating,rating_number,price,store,parent_asin",
            *("All Beauty", label("Cream ", item), stars, pl.col("count"), price),
            *(label("Store ", item % 4), parent),
            source=ITEMS,
        ),
    }


@register
def build_ta_feng():
    return {
        "ta_feng_all_months_merged.csv": write_csv(
            "TRANSACTION_DT,CUSTOMER_ID,AGE_GROUP,PIN_CODE,PRODUCT_SUBCLASS,PRODUCT_ID,AMOUNT,"
            "ASSET,SALES_PRICE",
            *(format_time("%-m/%-d/%Y"), label("01104", user), "45-49", 115, item % 6 + 110411),
            *(item + 4710199000000, row % 3 + 1, price - 6, price),
        )
    }


@register
def build_skytrax_airlines():
    return {
        "airline.csv": write_csv(
            "airline_name,link,title,author,author_country,date,content,type_traveller,"
            "cabin_flown,overall_rating,seat_comfort_rating,recommended",
            *(label("air-", item), label("/airline-reviews/air-", item)),
            *(label("Customer review of ", item), label("D Ito ", user), cycle("Germany", "Peru")),
            *(date, text, cycle("Solo Leisure", None), "Economy", stars * 2.0, stars, row % 2),
        )
    }


@register
def build_disneyland_reviews():
    return {
        "DisneylandReviews.csv": write_csv(
            "Review_ID,Rating,Year_Month,Reviewer_Location,Review_Text,Branch",
            row + 670772142,
            stars,
            pl.when(row % 16 == 7).then(pl.lit("missing")).otherwise(format_time("%Y-%-m")),
            *(label("Country ", user), text, label("Disneyland_", item)),
        )
    }


@register
def build_akeed_orders():
    customer = label("KL09J", user)
    return {
        "orders.csv": write_csv(
            "akeed_order_id,customer_id,item_count,grand_total,payment_mode,promo_code,"
            "is_favorite,vendor_rating,deliverydistance,delivery_time,vendor_id,created_at,"
            "LOCATION_NUMBER,LOCATION_TYPE",
            *(row + 163238.0, customer, row % 4 + 1.0, price, cycle(1, 2), None, cycle("No", None)),
            *(pl.when(row % 3 == 0).then(stars), row % 9 / 2, format_time(), item - 6990),
            *(format_time(), row % 3, cycle("Home", "Work")),
        ),
        "vendors.csv": write_csv(
            "id,authentication_id,latitude,longitude,vendor_category_en,delivery_charge,is_open,"
            "vendor_rating,vendor_tag_name,created_at,updated_at",
            *(item - 6990, item + 118597.0, latitude, longitude, "Restaurants", 0.7, 1.0, stars),
            *("Arabic,Breakfast", "2018-01-30 14:42:04", "2020-04-07 15:12:43"),
            source=ITEMS,
        ),
        "train_customers.csv": write_csv(
            "akeed_customer_id,gender,dob,status,verified,language,created_at,updated_at",
            *(customer, "Male", None, 1, 1, "EN", "2018-02-07 19:16:23", "2018-02-07 19:16:23"),
            source=USERS,
        ),
    }


@register
def build_kuairec():
    return {
        "big_matrix.csv": write_csv(
            "user_id,video_id,play_duration,video_duration,time,date,timestamp,watch_ratio",
            *(user - 500, item - 7000, row * 37 % 9000, item * 3, format_time()),
            *(format_time("%Y%m%d"), epoch + 0.438, row % 20 / 10),
        ),
        "item_categories.csv": write_csv(
            "video_id,feat", item - 7000, label("[", item % 5) + "]", source=ITEMS
        ),
        "user_features.csv": write_csv(
            "user_id,user_active_degree,is_lowactive_period,follow_user_num,register_days",
            *(user - 500, cycle("high_active", "full_active"), 0, user % 17, user),
            source=USERS,
        ),
    }


@register
def build_rent_the_runway():
    return {
        "renttherunway_final_data.json": write_json_lines(
            "fit,user_id,item_id,weight,rating,rented for,review_text,category,size,age,"
            "review_date",
            *("fit", label("420", user), label("226", item), "137lbs", label("", stars * 2)),
            *(cycle("vacation", "party"), text, label("romper", item % 3), row % 14),
            *(label("", user - 480), format_time("%B %-d, %Y")),
        )
    }


@register
def build_coveo_sessions():
    action = cycle("purchase", "detail", "add", "detail")
    rows = name_columns(
        "session_id_hash,event_type,product_action,product_sku_hash,server_timestamp_epoch_ms,"
        "hashed_url",
        *(format_hash(user), "event_product", action, format_hash(item), epoch * 1000),
        format_hash(item + 100),
    )
    products = VISITS.select(**rows)
    pages = products.with_columns(
        event_type=pl.lit("pageview"), product_action=None, product_sku_hash=None
    )
    log = pl.concat([products, pages], how="vertical_relaxed").sort("server_timestamp_epoch_ms")
    return {"browsing_train.csv": log.write_csv()}
